// Writes a run's fct.txt, pfc.txt and CSV files. Names in them need no quotes.
#pragma once

#include <filesystem>

#include "core/types/result.h"
#include "sim/results/completions.h"

namespace freeflow::sim {

Result<> WriteTables(const std::filesystem::path& folder, const Scenario& scenario,
                     const Observations& seen, const std::vector<Completion>& completions);

// Those that an earlier run has left, with its captures and figures.
void RemoveTables(const std::filesystem::path& folder);

}  // namespace freeflow::sim
