// `freeflow top`: the live rates of the cluster's containers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/types/result.h"

namespace freeflow::cli {

struct TopOptions {
  double interval_seconds = 1;
  // By default, without end on a terminal and otherwise once.
  std::optional<uint32_t> count;
  std::optional<std::string> tenant;
};

Result<int> Top(const TopOptions& options, bool as_json);

}  // namespace freeflow::cli
