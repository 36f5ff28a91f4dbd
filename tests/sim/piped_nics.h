// Makes a cluster's nodes separate hosts, with streams between their soft NICs.
#pragma once

#include "tests/nic/pipes.h"
#include "tests/sim/cluster.h"

namespace freeflow::test {

// `pipes` outlives the cluster.
inline Cluster::MakeNic PipedNics(Pipes& pipes) {
  return [&pipes](soft::Fabric& fabric, uint32_t port) {
    return pipes.MakeNic([&fabric, port] { fabric.Wake(port); });
  };
}

}  // namespace freeflow::test
