// `freeflow migrate` and `freeflow restart`.
#pragma once

#include <optional>
#include <string>

#include "ffr/admin/settings.h"
#include "ffr/os/result.h"

namespace freeflow::cli {

struct MigrateOptions {
  std::string name;
  std::optional<std::string> tenant;
  std::string to;
  bool criu = false;
};

struct RestartOptions {
  admin::Settings changes;  // of the NIC and the shards
  bool force = false;
};

os::Result<int> Migrate(const MigrateOptions& options, bool as_json);
os::Result<int> Restart(const RestartOptions& options, bool as_json);

}  // namespace freeflow::cli
