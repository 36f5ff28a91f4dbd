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
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/wait.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

constexpr size_t kMaxRuntimeFileBytes = size_t{16} << 20;
constexpr std::chrono::seconds kTimeToGetAnAddress{30};
constexpr std::chrono::seconds kTimeForAgentToReturn{30};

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

std::string NetworkNamespaceOf(const json& state) {
  return fmt::format("/proc/{}/ns/net", state.at("pid").get<pid_t>());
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

// `folder` ends in a slash. `type` is that of the file system that a runtime would mount there.
bool HasVolumeAt(const json& configuration, std::string_view folder, std::string_view type) {
  bool is_a_volume = false;
  for (const json& mount : configuration.value("mounts", json::array())) {
    if (std::filesystem::path(mount.value("destination", "") + "/").lexically_normal() == folder)
      is_a_volume = mount.value("type", "") != type;
  }
  return is_a_volume;
}

// Returns what is wrong with the container's image, if anything.
Result<std::string> InjectMountsInto(const json& state, const std::filesystem::path& folder) {
  const std::filesystem::path bundle = state.at("bundle").get<std::string>();
  const Result<json> configuration = ReadRuntimeFile(bundle / "config.json");
  if (!configuration) return configuration.error();
  os::UniqueFd segments;
  const Result<Image::Survey> survey =
      MountNic({state.at("pid"), bundle / configuration->at("root").at("path").get<std::string>(),
                folder, HasVolumeAt(*configuration, "/dev/", "tmpfs"),
                HasVolumeAt(*configuration, "/sys/", "sysfs") ||
                    HasVolumeAt(*configuration, "/sys/class/", "") ||
                    HasVolumeAt(*configuration, "/proc/", "proc")},
               segments);
  if (!survey) return survey.error();
  if (segments && ForkDetached(segments.get())) {
    ServeSegmentsOf(state.at("pid"), kKeptDescriptor);
    _exit(0);
  }
  // Most images in a pod have no use for RDMA.
  if (!survey->has_verbs || survey->problem.empty()) return std::string();
  const std::string name =
      AnnotationOf(state, {"io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"});
  return fmt::format("its image {}{}", name.empty() ? "" : ffo::Quoted(name) + " ",
                     survey->problem);
}

Result<> InjectMountsInto(const json& state, const Attachment& attachment) {
  const Result<std::string> finding = InjectMountsInto(state, attachment.folder());
  if (!finding) return finding.error();
  return finding->empty() ? Result<>() : attachment.AddFinding(*finding);
}

Result<> OnCreateInPod(const admin::HostFolder& host, const std::string& pod, const json& state) {
  api::Request request;
  api::PodStart& start = *request.mutable_start_pod();
  start.set_pod(pod);
  RETURN_IF_ERROR(InNetworkNamespace(NetworkNamespaceOf(state), [&] {
    for (const InterfaceAddress& found : ListAddresses()) {
      api::PodStart::Address& address = *start.add_addresses();
      address.set_address(ffo::BytesOf(found.address));
      address.set_interface(found.interface);
    }
  }));
  // The agent may be handing over to the next, or starting again.
  Result<api::Reply> reply = Failure{};
  const bool answered = WaitUntil(kTimeForAgentToReturn, [&] {
    reply = AskOrchestrator(host, request);
    return reply || reply.error().code == 0;
  });
  if (!answered) return Failure{"this node's FreeFlow agent is down; see the DaemonSet's pod"};
  if (!reply) return reply.error();
  if (!admin::IsContainerId(reply->container().id())) return Failure{"the agent named no NIC"};
  const Result<std::string> finding =
      InjectMountsInto(state, host.attachments() / reply->container().id());
  if (!finding) return finding.error();
  start.set_finding(*finding);
  if (!finding->empty()) std::ignore = AskOrchestrator(host, request);
  return {};
}

Result<> OnCreate(const admin::HostFolder& host, const HookOptions& options, const json& state) {
  const pid_t process = state.at("pid");
  const std::string path = NetworkNamespaceOf(state);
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
  if (options.pod) {
    RETURN_IF_ERROR(OnCreateInPod(host, *options.pod, *state));
  } else if (state->at("status") != "stopped") {
    RETURN_IF_ERROR(OnCreate(host, options, *state));
  } else if (options.tenant) {
    RETURN_IF_ERROR(Attachment(host, Attachment::Key{.container = state->at("id")}).Remove());
  }
  return 0;
}

}  // namespace freeflow::cli
