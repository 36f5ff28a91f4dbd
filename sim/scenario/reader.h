// Reads a scenario, and the files that it names. A failure has a line for each fault, which starts
// with "NAME:LINE: ".
#pragma once

#include "sim/scenario/source.h"

namespace freeflow::sim {

Result<Scenario> ReadScenario(Source source, const Source::Value& root);

}  // namespace freeflow::sim
