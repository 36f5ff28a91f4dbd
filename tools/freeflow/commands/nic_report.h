// The part of `freeflow doctor` that tries out a NIC.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "backends/verbs/config.h"
#include "core/types/result.h"

namespace freeflow::cli {

// Adds findings, and to `report` the details that a bug report needs. It fails only for a bad name.
Result<> CheckNic(const std::string& name, const verbs::HostAttributes& host,
                  std::vector<backend::Finding>& findings, nlohmann::json& report);

}  // namespace freeflow::cli
