#include "tools/freeflow/engines/hook.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>

#include "ffo/names.h"
#include "ffr/os/read_file.h"
#include "tools/freeflow/engines/attachment.h"
#include "tools/freeflow/engines/furnish.h"
#include "tools/freeflow/engines/namespaces.h"
#include "tools/freeflow/segment_opener.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

constexpr size_t kMaxRuntimeFileBytes = size_t{16} << 20;
constexpr std::chrono::seconds kTimeToGetAnAddress{30};

os::Result<json> ReadRuntimeFile(const std::string& name) {
  const os::Result<std::string> text = os::ReadFile(name, kMaxRuntimeFileBytes);
  if (!text) return text.failure();
  json object = json::parse(*text, nullptr, false);
  if (object.is_object()) return object;
  return os::Failure{(name == "-" ? "the standard input" : name) +
                     " is not a JSON object; only an OCI runtime calls this command"};
}

// The first of these that the container has.
std::string AnnotationOf(const json& state, std::initializer_list<const char*> keys) {
  const json annotations = state.value("annotations", json());
  for (const char* key : keys) {
    if (annotations.contains(key)) return annotations[key];
  }
  return "";
}

constexpr int kKeptDescriptor = STDERR_FILENO + 1;

// The runtime waits for the hook and for its output, so what takes longer needs a process of its
// own. True in that process, which has no descriptor but `kept`, as kKeptDescriptor.
bool ForkDetached(int kept = -1) {
  if (fork() != 0) return false;
  setsid();
  if (const int null = open("/dev/null", O_RDWR); null >= 0) {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null, stream);
  }
  if (kept >= 0) dup2(kept, kKeptDescriptor);
  closefrom(kept >= 0 ? kKeptDescriptor + 1 : kKeptDescriptor);
  return true;
}

// Some engines set up the network after this hook, and before the command starts.
void FollowFirstAddress(const Attachment& attachment, pid_t container,
                        const std::string& network_namespace) {
  if (!ForkDetached()) return;
  const os::UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, container, 0)));
  NetworkIdentity identity;
  InNetworkNamespace(network_namespace, [&] {
    const os::UniqueFd watch = WatchAddresses();
    std::array<pollfd, 2> watched = {{{watch.get(), POLLIN, 0}, {process.get(), POLLIN, 0}}};
    const auto deadline = std::chrono::steady_clock::now() + kTimeToGetAnAddress;
    while ((identity = SurveyAddresses({})).addresses.ipv4 == ffo::kLoopback) {
      poll(watched.data(), watched.size(), 1000);
      if (watched[1].revents != 0 || std::chrono::steady_clock::now() > deadline) _exit(0);
      TakeAddressNews(watch.get());
    }
  });
  if (identity.interface.empty()) _exit(0);
  if (const os::MaybeFailure failure = attachment.Readdress(identity))
    attachment.AddFinding("its NIC has no address: " + failure->message);
  _exit(0);
}

os::MaybeFailure FurnishContainer(const json& state, const Attachment& attachment) {
  const std::filesystem::path bundle = state.at("bundle").get<std::string>();
  const os::Result<json> configuration = ReadRuntimeFile(bundle / "config.json");
  if (!configuration) return configuration.failure();
  os::UniqueFd segments;
  const os::Result<Image::Survey> survey =
      MountNic({state.at("pid"), bundle / configuration->at("root").at("path").get<std::string>(),
                attachment.folder()},
               segments);
  if (!survey) return survey.failure();
  if (segments && ForkDetached(segments.get())) {
    ServeSegmentsOf(state.at("pid"), kKeptDescriptor);
    _exit(0);
  }
  // Most images in a pod have no use for RDMA.
  if (!survey->has_verbs || survey->problem.empty()) return std::nullopt;
  const std::string name =
      AnnotationOf(state, {"io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"});
  return attachment.AddFinding(
      fmt::format("its image {}{}", name.empty() ? "" : ffo::Quoted(name) + " ", survey->problem));
}

os::MaybeFailure OnCreate(const admin::HostFolder& host, const HookOptions& options,
                          const json& state) {
  const pid_t process = state.at("pid");
  const std::string path = fmt::format("/proc/{}/ns/net", process);
  // A container that has nothing to do with FreeFlow starts whatever is wrong with it.
  if (!options.tenant && !options.required && host.AttachmentIds().empty()) return std::nullopt;
  const os::Result<std::string> network_namespace = NamespaceIdentity(path);
  if (!network_namespace) return network_namespace.failure();
  for (auto& [attachment, record] : Attachment::All(host)) {
    if (record["namespace"] == *network_namespace && record.contains("network"))
      return FurnishContainer(state, attachment);
  }
  if (!options.tenant && !options.required) return std::nullopt;
  if (!options.tenant)
    return os::Failure{
        "the container's network has given it no virtual NIC; add the plugin `freeflow` to that "
        "network, or ask for the device of a tenant"};

  NetworkIdentity identity;
  if (auto failure = InNetworkNamespace(path, [&] { identity = SurveyAddresses({}); }))
    return failure;
  const std::string id = state.at("id");
  const std::string name = AnnotationOf(state, {"freeflow.name"});
  const Attachment attachment(host, Attachment::Key{.container = id});
  if (os::MaybeFailure failure = attachment.Make(
          *options.tenant, name.empty() ? FitName(id.size() == 64 ? id.substr(0, 12) : id) : name,
          identity, *network_namespace))
    return failure;
  if (os::MaybeFailure failure = FurnishContainer(state, attachment)) {
    attachment.Remove();
    return failure;
  }
  if (identity.addresses.ipv4 == ffo::kLoopback) FollowFirstAddress(attachment, process, path);
  return std::nullopt;
}

}  // namespace

os::Result<int> RunHook(const HookOptions& options) {
  const os::Result<json> state = ReadRuntimeFile("-");
  if (!state) return state.failure();
  const admin::HostFolder host = options.folder ? admin::HostFolder::At(*options.folder)
                                                : admin::HostFolder::FromEnvironment();
  os::MaybeFailure failure;
  if (state->at("status") != "stopped") {
    failure = OnCreate(host, options, *state);
  } else if (options.tenant) {
    failure = Attachment(host, Attachment::Key{.container = state->at("id")}).Remove();
  }
  if (failure) return *failure;
  return 0;
}

}  // namespace freeflow::cli
