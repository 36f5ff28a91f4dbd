// Makes a cluster's nodes separate hosts, with streams between their soft NICs or on the ns-3
// fabric.
#pragma once

#include "tests/nic/pipes.h"
#include "tests/nic/roce_nics.h"
#include "tests/sim/cluster.h"

namespace freeflow::test {

// `pipes` outlives the cluster.
inline Cluster::MakeNic PipedNics(Pipes& pipes) {
  return [&pipes](soft::Fabric& fabric, uint32_t port) {
    return pipes.MakeNic([&fabric, port] { fabric.Wake(port); });
  };
}

inline Cluster::MakeNic NicsOn(RoceNics& nics) {
  return [&nics](soft::Fabric& fabric, uint32_t port) {
    return nics.MakeNic(port, [&fabric, port] { fabric.Wake(port); });
  };
}

}  // namespace freeflow::test
