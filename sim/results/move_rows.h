// What moves.csv and summary.json say of each move. docs/simulator.md explains the fields.
#pragma once

#include "sim/results/summary.h"

namespace freeflow::sim {

// It has the same keys for any record. What has not happened is null.
Json RowOf(const Scenario& scenario, const MoveRecord& record);

}  // namespace freeflow::sim
