// `freeflow launch`: starts a job's containers, and ends them together.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/types/result.h"

namespace freeflow::cli {

// The most that a tenant's bridge has room for in a cluster.
inline constexpr int kMaxRanks = 1022;

struct LaunchOptions {
  int count = 0;
  std::string tenant = "default";
  std::optional<std::string> name;
  bool once = false;
  std::vector<std::string> command;
};

// Returns the status of the first container that fails, or 0.
Result<int> Launch(LaunchOptions options);

}  // namespace freeflow::cli
