#include "tools/freeflow/doctor.h"

#include <fmt/format.h>
#include <glob.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "ffr/admin/client.h"
#include "tools/freeflow/environment.h"
#include "tools/freeflow/installation.h"
#include "tools/freeflow/table.h"
#include "tools/freeflow/tenant_network.h"

namespace freeflow::cli {
namespace {

constexpr const char* kOk = "ok";
constexpr const char* kWarning = "warning";
constexpr const char* kError = "error";

struct Finding {
  std::string level;
  std::string detail;  // with the fix, unless all is well
};

rlimit Limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit;
}

Finding CheckInstallation() {
  const Installation installation = Installation::OfThisProgram();
  if (const auto failure = CheckLibrary(installation.library)) return {kError, failure->message};
  if (access(installation.router.c_str(), X_OK) != 0) {
    return {kError, "cannot run " + installation.router.string() + "; run tools/install again"};
  }
  return {kOk, installation.router.parent_path().parent_path()};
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
  os::Result<admin::Client> client = admin::Client::Connect(folder);
  if (!client) {
    if (const auto failure = folder.Prepare()) return {kError, failure->message};
    if (!admin::Client::MeansNoRouter(client.failure())) return {kError, client.failure().message};
    return {kOk,
            "not running; `freeflow run` or `freeflow up` starts one in " + folder.path().string()};
  }
  const os::Result<nlohmann::json> status = client->Status();
  if (!status) return {kError, status.failure().message};
  return {kOk, fmt::format("pid {}, {} mode, {} containers", status->value("pid", 0),
                           status->value("mode", ""), status->at("containers").size())};
}

Finding CheckNamespaces() {
  const os::Result<TenantNetwork> network = CreateTenantNetwork();
  if (!network) return {kWarning, network.failure().message};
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
                      most, most / 5)};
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

}  // namespace

int Doctor(bool as_json) {
  const std::vector<std::pair<std::string, Finding>> findings = {
      {"installation", CheckInstallation()},
      {"provider", CheckProvider()},
      {"router", CheckRouter()},
      {"namespaces", CheckNamespaces()},
      {"cores", CheckCores()},
      {"realtime", CheckRealtime()},
      {"descriptors", CheckDescriptors()},
      {"memory", CheckMemoryLimits()}};
  const bool usable =
      std::ranges::none_of(findings, [](const auto& f) { return f.second.level == kError; });

  std::vector<Row> rows = {{"CHECK", "RESULT", "DETAIL"}};
  nlohmann::json checks = nlohmann::json::array();
  for (const auto& [name, finding] : findings) {
    rows.push_back({name, finding.level, finding.detail});
    checks.push_back({{"name", name}, {"result", finding.level}, {"detail", finding.detail}});
  }
  const nlohmann::json report = {{"ok", usable}, {"checks", checks}};
  std::cout << (as_json
                    ? report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n'
                    : FormatTable(rows));
  return usable ? 0 : 1;
}

}  // namespace freeflow::cli
