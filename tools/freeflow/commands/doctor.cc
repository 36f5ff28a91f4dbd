#include "tools/freeflow/commands/doctor.h"

#include <fmt/format.h>
#include <glob.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "ffo/base/os/system_failure.h"
#include "ffr/protocol/attachment.h"
#include "tools/freeflow/commands/nic_report.h"
#include "tools/freeflow/commands/table.h"
#include "tools/freeflow/container/tenant_network.h"
#include "tools/freeflow/engines/image.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/installation.h"

namespace freeflow::cli {
namespace {

using enum backend::Finding::Level;

struct Finding {
  backend::Finding::Level level;
  std::string detail;
};

rlimit Limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit;
}

Finding CheckInstallation() {
  const Installation installation = Installation::OfThisProgram();
  if (const Result<> checked = CheckLibrary(installation.library); !checked)
    return {kError, checked.error().message};
  for (const std::filesystem::path& daemon :
       {installation.programs / "ffr", installation.programs / "ffo"}) {
    if (access(daemon.c_str(), X_OK) != 0)
      return {kError, "cannot run " + daemon.string() + "; run tools/install again"};
  }
  return {kOk, installation.programs.parent_path()};
}

Finding CheckProvider() {
  glob_t found{};
  glob("/usr/{lib,lib64,lib/*,local/lib,local/lib64}/libibverbs/librxe-rdmav*.so", GLOB_BRACE,
       nullptr, &found);
  const std::string path = found.gl_pathc == 0 ? "" : found.gl_pathv[0];
  globfree(&found);
  if (!path.empty()) return {kOk, path};
  return {kError, "libibverbs has no rxe provider; run `apt-get install ibverbs-providers`"};
}

Finding CheckRouter() {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  Result<admin::Client> client = admin::Client::Connect(folder);
  if (!client) {
    if (const Result<> prepared = folder.Prepare(); !prepared)
      return {kError, prepared.error().message};
    if (!admin::Client::MeansNoRouter(client.error())) return {kError, client.error().message};
    return {kOk,
            "not running; `freeflow run` or `freeflow up` starts one in " + folder.path().string()};
  }
  const Result<nlohmann::json> status = client->List(admin::Status{});
  if (!status) return {kError, status.error().message};
  return {kOk, fmt::format("pid {}, {} mode, {} containers", status->value("pid", 0),
                           status->value("mode", ""), status->at("containers").size())};
}

Finding CheckOrchestrator() {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  api::Request request;
  request.mutable_describe();
  const Result<api::Reply> state = AskOrchestrator(folder, request);
  if (!state && !admin::Client::Connect(folder))
    return {kOk, "not running; it starts with the router"};
  if (!state) return {kError, state.error().message};
  if (!state->store_problem().empty())
    return {kError, "no container can start until the store is back: " + state->store_problem()};
  const auto behind = std::ranges::find(state->hosts(), false, &api::HostState::in_touch);
  if (behind != state->hosts().end())
    return {kWarning, "the host " + behind->host().name() +
                          " is out of touch; if it has gone for good, use `freeflow forget`"};
  return {kOk, fmt::format("pid {}, {} hosts", state->pid(), state->hosts_size())};
}

Finding CheckNamespaces() {
  const Result<TenantNetwork> network = CreateTenantNetwork();
  if (!network) return {kWarning, network.error().message};
  return {kOk, network->size() > 1 ? "--ip works, through user namespaces" : "--ip works"};
}

Finding CheckCores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  const int count = CPU_COUNT(&allowed);
  if (count >= 3) return {kOk, fmt::format("{} usable", count)};
  return {kWarning,
          fmt::format("{} usable, so two spinning programs leave the router none and latency is "
                      "microseconds; 3 or more avoid that",
                      count)};
}

Finding CheckRealtime() {
  const sched_param lowest{.sched_priority = 1};
  const sched_param normal{};
  if (sched_setscheduler(0, SCHED_FIFO, &lowest) != 0) {
    return {kWarning,
            "the router cannot use SCHED_FIFO, so latency has a longer tail when cores are "
            "short; allow `ulimit -r 1`"};
  }
  sched_setscheduler(0, SCHED_OTHER, &normal);
  return {kOk, "the router may use SCHED_FIFO"};
}

Finding CheckDescriptors() {
  constexpr rlim_t kAmple = 16384;
  const rlim_t most = Limit(RLIMIT_NOFILE).rlim_max;
  if (most >= kAmple) return {kOk, fmt::format("the router may open {}", most)};
  return {kWarning,
          fmt::format("the router may open {}, enough for about {} containers; raise `ulimit -Hn`",
                      most, most / 6)};
}

Finding CheckMemoryLimits() {
  if (Limit(RLIMIT_FSIZE).rlim_cur != RLIM_INFINITY) {
    return {kError, "shared memory counts as a very large sparse file; run `ulimit -f unlimited`"};
  }
  if (Limit(RLIMIT_AS).rlim_cur != RLIM_INFINITY) {
    return {kWarning, "the router maps memory in 256 MiB windows; run `ulimit -v unlimited`"};
  }
  constexpr int kDefaultMappings = 65530;
  int mappings = 0;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> mappings)) {
    return {kError, "cannot read /proc, which registration needs; mount it"};
  }
  if (mappings >= kDefaultMappings) return {kOk, fmt::format("vm.max_map_count is {}", mappings)};
  return {kWarning, fmt::format("few mappings are allowed; run `sysctl vm.max_map_count={}`",
                                kDefaultMappings)};
}

// A device that exists is checked with --nic.
Finding CheckDevices(const verbs::HostAttributes& host) {
  std::string names;
  for (const verbs::DeviceAttributes& device : host.devices) names += device.name + ", ";
  if (!names.empty()) return {kOk, names + "which `freeflow doctor --nic` can check"};
  return {kOk,
          "none, and soft needs none; for SoftRoCE, run `modprobe rdma_rxe && rdma link add rxe0 "
          "type rxe netdev NETDEV`"};
}

backend::Finding CheckImage(const std::string& root) {
  const Result<Image> image = Image::At(root);
  if (!image) return {"image", kError, image.error().message};
  const std::string problem = image->Inspect().problem;
  if (problem.empty()) return {"image", kOk, root + " has what RDMA programs need"};
  return {"image", kError, root + " " + problem};
}

void CheckAttachments(std::vector<backend::Finding>& findings) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  for (const std::string& id : folder.AttachmentIds()) {
    const Result<nlohmann::json> record = admin::ReadAttachment(folder, id);
    if (!record && record.error().code != ENOENT)
      findings.push_back({"container", kWarning, record.error().message});
    if (!record) continue;
    for (const std::string& text : record->value("findings", std::vector<std::string>()))
      findings.push_back({"container", kWarning,
                          fmt::format("{} of tenant {}: {}", record->value("name", ""),
                                      record->value("tenant", ""), text)});
  }
}

using Checks = std::vector<std::pair<std::string, Finding>>;

// The other checks are of this process's limits, which say nothing of the router's container.
Checks CheckNode(const admin::HostFolder& folder, const verbs::HostAttributes& host) {
  api::Request request;
  request.mutable_describe();
  const Result<api::Reply> state = AskOrchestrator(folder, request);
  const Finding down{kError, "not running; see this node's pod of the DaemonSet `freeflow`"};
  Finding agent = down;
  if (state)
    agent = {kOk, fmt::format("{} nodes, {} pods", state->hosts_size(), state->containers_size())};
  if (state && !state->store_problem().empty()) agent = {kError, state->store_problem()};
  return {{"router", admin::Client::Connect(folder) ? CheckRouter() : down},
          {"orchestrator", agent},
          {"devices", CheckDevices(host)}};
}

Checks CheckOwnHost(const verbs::HostAttributes& host) {
  return {{"installation", CheckInstallation()},
          {"provider", CheckProvider()},
          {"router", CheckRouter()},
          {"orchestrator", CheckOrchestrator()},
          {"namespaces", CheckNamespaces()},
          {"cores", CheckCores()},
          {"realtime", CheckRealtime()},
          {"descriptors", CheckDescriptors()},
          {"memory", CheckMemoryLimits()},
          {"devices", CheckDevices(host)}};
}

std::vector<backend::Finding> CheckHost(const verbs::HostAttributes& host) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  const Checks checks = folder.IsOnKubernetes() ? CheckNode(folder, host) : CheckOwnHost(host);
  std::vector<backend::Finding> findings;
  findings.reserve(checks.size());
  for (const auto& [name, finding] : checks)
    findings.push_back({name, finding.level, finding.detail});
  return findings;
}

}  // namespace

Result<int> Doctor(const DoctorOptions& options, bool as_json) {
  const verbs::HostAttributes host = verbs::Survey();
  std::vector<backend::Finding> findings = CheckHost(host);
  CheckAttachments(findings);
  if (options.image) findings.push_back(CheckImage(*options.image));
  nlohmann::json report;
  if (options.nic) {
    RETURN_IF_ERROR(CheckNic(*options.nic, host, findings, report));
  }
  std::vector<Row> rows = {{"CHECK", "RESULT", "DETAIL"}};
  for (const backend::Finding& finding : findings) {
    const char* result = std::array{"ok", "warning", "error"}.at(Raw(finding.level));
    rows.push_back({finding.check, result, finding.detail});
    report["checks"].push_back(
        {{"name", finding.check}, {"result", result}, {"detail", finding.detail}});
  }
  const bool usable = std::ranges::count(findings, kError, &backend::Finding::level) == 0;
  report["ok"] = usable;
  const std::string text =
      report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
  std::cout << (as_json ? text : FormatTable(rows)) << std::flush;
  if (options.nic) {
    if (!(std::ofstream(options.report) << text << std::flush))
      return os::SystemFailure("cannot write " + options.report);
    std::cerr << "The report is in " << options.report << ". It holds this host's addresses.\n";
  }
  return usable ? 0 : 1;
}

}  // namespace freeflow::cli
