// Reads a list of hosts, as workloads and migrations write it.
#pragma once

#include "sim/scenario/roster.h"
#include "sim/scenario/source.h"

namespace freeflow::sim {

std::vector<Node> AllHosts(const Scenario& scenario);

Source::Handler HostsInto(std::vector<Node>& hosts, Source& source, Roster& roster);

}  // namespace freeflow::sim
