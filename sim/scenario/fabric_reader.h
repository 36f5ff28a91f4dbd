// Reads the parts of a scenario that describe the hardware.
#pragma once

#include "sim/scenario/source.h"

namespace freeflow::sim {

void ReadTopology(Source& source, const Source::Value& value, Scenario& scenario);
void ReadFabric(Source& source, const Source::Value& value, Scenario& scenario);

}  // namespace freeflow::sim
