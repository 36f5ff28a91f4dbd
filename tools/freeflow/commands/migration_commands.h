// `freeflow migrate` and `freeflow restart`.
#pragma once

#include <optional>
#include <string>

#include "core/types/result.h"
#include "ffo/base/host/settings.h"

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

Result<int> Migrate(const MigrateOptions& options, bool as_json);
Result<int> Restart(const RestartOptions& options, bool as_json);

}  // namespace freeflow::cli
