// Reads a scenario's `topology`, and names of its links elsewhere in the scenario.
#pragma once

#include "sim/scenario/source.h"

namespace freeflow::sim {

void ReadTopology(Source& source, const Source::Value& value, Scenario& scenario);

// The nodes, and the links between them or, for one node, all its links.
struct NamedLinks {
  std::vector<Node> nodes;
  std::vector<uint32_t> links;
};
// `count` is 1 for a number, or 2 for a list of two.
NamedLinks ReadLinks(Source& source, const Source::Value& value, size_t count,
                     const roce::Topology& topology);
// Written as [switch, peer].
std::pair<Node, Node> ReadSwitchPort(Source& source, const Source::Value& value,
                                     const roce::Topology& topology);

}  // namespace freeflow::sim
