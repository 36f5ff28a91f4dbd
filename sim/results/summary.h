// A run's summary.json. docs/simulator.md explains its fields.
#pragma once

#include <nlohmann/json.hpp>

#include "sim/results/completions.h"

namespace freeflow::sim {

using Json = nlohmann::ordered_json;

inline constexpr int kResultsVersion = 1;

Json Summarize(const Scenario& scenario, const Observations& seen,
               const std::vector<Completion>& completions);

// A few lines for people.
std::string Describe(const Json& summary);

}  // namespace freeflow::sim
