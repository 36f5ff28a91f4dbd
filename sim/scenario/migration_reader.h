// Reads a scenario's `migration`, and its events that move containers.
#pragma once

#include "sim/scenario/roster.h"
#include "sim/scenario/source.h"

namespace freeflow::sim {

void ReadMigration(Source& source, const Source::Value& value, Migration& migration);

bool IsRelocation(const Source::Value& event);
// The roster has all its workloads.
void ReadRelocations(Source& source, const std::vector<Source::Value>& events, Roster& roster);

}  // namespace freeflow::sim
