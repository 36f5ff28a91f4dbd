// Reads one of a scenario's workloads, and adds its flows.
#pragma once

#include "sim/scenario/roster.h"
#include "sim/scenario/source.h"

namespace freeflow::sim {

void ReadWorkload(Source& source, const Source::Value& value, Roster& roster);

}  // namespace freeflow::sim
