// Reads a scenario's `fabric`.
#pragma once

#include "sim/scenario/source.h"

namespace freeflow::sim {

// After the topology.
void ReadFabric(Source& source, const Source::Value& value, Scenario& scenario);

}  // namespace freeflow::sim
