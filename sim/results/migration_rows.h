// What moves.csv and summary.json say of each migration. docs/simulator.md explains the fields.
#pragma once

#include "sim/results/summary.h"

namespace freeflow::sim {

// It has the same keys for any record. What has not happened is null.
Json RowOf(const Scenario& scenario, const MigrationRecord& record);

}  // namespace freeflow::sim
