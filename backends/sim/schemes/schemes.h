// The congestion control schemes by name: the built-in ones, and those of plug-ins.
#pragma once

#include <string>
#include <vector>

#include "backends/sim/include/freeflow/congestion.h"
#include "core/types/result.h"

namespace freeflow::congestion {

// The default comes first. No call to LoadPlugin() follows a use of these.
const std::vector<Scheme>& Schemes();
// It exists.
const Scheme& SchemeNamed(std::string_view name);
std::vector<double> DefaultsOf(const Scheme& scheme);

Result<> LoadPlugin(const std::string& path);

}  // namespace freeflow::congestion
