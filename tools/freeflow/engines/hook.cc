#include "tools/freeflow/engines/hook.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>

#include "ffo/base/names/names.h"
#include "ffo/base/os/read_file.h"
#include "tools/freeflow/container/segment_opener.h"
#include "tools/freeflow/engines/attachment.h"
#include "tools/freeflow/engines/mounts.h"
#include "tools/freeflow/engines/namespaces.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

constexpr size_t kMaxRuntimeFileBytes = size_t{16} << 20;
constexpr std::chrono::seconds kTimeToGetAnAddress{30};

Result<json> ReadRuntimeFile(const std::string& name) {
  const Result<std::string> text = os::ReadFile(name, kMaxRuntimeFileBytes);
  if (!text) return text.error();
  json object = json::parse(*text, nullptr, false);
  if (object.is_object()) return object;
  return Failure{(name == "-" ? "the standard input" : name) +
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
  const Result<> entered = InNetworkNamespace(network_namespace, [&] {
    const os::UniqueFd watch = WatchAddresses();
    std::array<pollfd, 2> watched = {{{watch.get(), POLLIN, 0}, {process.get(), POLLIN, 0}}};
    const auto deadline = std::chrono::steady_clock::now() + kTimeToGetAnAddress;
    while ((identity = SurveyAddresses({})).addresses.ipv4 == ffo::kLoopback) {
      poll(watched.data(), watched.size(), 1000);
      if (watched[1].revents != 0 || std::chrono::steady_clock::now() > deadline) _exit(0);
      TakeAddressNews(watch.get());
    }
  });
  if (!entered || identity.interface.empty()) _exit(0);
  if (const Result<> readdressed = attachment.Readdress(identity); !readdressed)
    std::ignore = attachment.AddFinding("its NIC has no address: " + readdressed.error().message);
  _exit(0);
}

Result<> InjectMountsInto(const json& state, const Attachment& attachment) {
  const std::filesystem::path bundle = state.at("bundle").get<std::string>();
  const Result<json> configuration = ReadRuntimeFile(bundle / "config.json");
  if (!configuration) return configuration.error();
  os::UniqueFd segments;
  const Result<Image::Survey> survey =
      MountNic({state.at("pid"), bundle / configuration->at("root").at("path").get<std::string>(),
                attachment.folder()},
               segments);
  if (!survey) return survey.error();
  if (segments && ForkDetached(segments.get())) {
    ServeSegmentsOf(state.at("pid"), kKeptDescriptor);
    _exit(0);
  }
  // Most images in a pod have no use for RDMA.
  if (!survey->has_verbs || survey->problem.empty()) return {};
  const std::string name =
      AnnotationOf(state, {"io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"});
  return attachment.AddFinding(
      fmt::format("its image {}{}", name.empty() ? "" : ffo::Quoted(name) + " ", survey->problem));
}

Result<> OnCreate(const admin::HostFolder& host, const HookOptions& options, const json& state) {
  const pid_t process = state.at("pid");
  const std::string path = fmt::format("/proc/{}/ns/net", process);
  // A container that has nothing to do with FreeFlow starts whatever is wrong with it.
  if (!options.tenant && !options.required && host.AttachmentIds().empty()) return {};
  const Result<std::string> network_namespace = NamespaceIdentity(path);
  if (!network_namespace) return network_namespace.error();
  for (auto& [attachment, record] : Attachment::All(host)) {
    if (record["namespace"] == *network_namespace && record.contains("network"))
      return InjectMountsInto(state, attachment);
  }
  if (!options.tenant && !options.required) return {};
  if (!options.tenant)
    return Failure{
        "the container's network has given it no virtual NIC; add the plugin `freeflow` to that "
        "network, or ask for the device of a tenant"};

  NetworkIdentity identity;
  RETURN_IF_ERROR(InNetworkNamespace(path, [&] { identity = SurveyAddresses({}); }));
  const std::string id = state.at("id");
  const std::string name = AnnotationOf(state, {"freeflow.name"});
  const Attachment attachment(host, Attachment::Key{.container = id});
  RETURN_IF_ERROR(attachment.Make(
      *options.tenant, name.empty() ? FitName(id.size() == 64 ? id.substr(0, 12) : id) : name,
      identity, *network_namespace));
  if (Result<> injected = InjectMountsInto(state, attachment); !injected) {
    std::ignore = attachment.Remove();
    return injected;
  }
  if (identity.addresses.ipv4 == ffo::kLoopback) FollowFirstAddress(attachment, process, path);
  return {};
}

}  // namespace

Result<int> RunHook(const HookOptions& options) {
  const Result<json> state = ReadRuntimeFile("-");
  if (!state) return state.error();
  const admin::HostFolder host = options.folder ? admin::HostFolder::At(*options.folder)
                                                : admin::HostFolder::FromEnvironment();
  if (state->at("status") != "stopped") {
    RETURN_IF_ERROR(OnCreate(host, options, *state));
  } else if (options.tenant) {
    RETURN_IF_ERROR(Attachment(host, Attachment::Key{.container = state->at("id")}).Remove());
  }
  return 0;
}

}  // namespace freeflow::cli
