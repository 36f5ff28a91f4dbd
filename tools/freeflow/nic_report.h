// The part of `freeflow doctor` that tries out a NIC.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "backends/verbs/plan.h"
#include "ffr/os/result.h"

namespace freeflow::cli {

// Adds findings, and to `report` the details that a bug report needs. It fails only for a bad name.
os::MaybeFailure CheckNic(const std::string& name, const verbs::HostFacts& host,
                          std::vector<verbs::Finding>& findings, nlohmann::json& report);

}  // namespace freeflow::cli
