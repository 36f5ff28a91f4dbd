// Reads the `steps` of a training job.
#pragma once

#include "sim/scenario/collectives.h"
#include "sim/scenario/source.h"

namespace freeflow::sim {

// The keys that shape a collective.
Source::Fields FieldsOfCollective(Source& source, Step& step);

std::vector<Step> ReadSteps(Source& source, const Source::Value& list, size_t ranks);

}  // namespace freeflow::sim
