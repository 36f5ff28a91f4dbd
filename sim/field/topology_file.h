// A topology file of HPCC, ConWeave, ns3-rdma, ns3-datacenter or SimAI. Its first row tells which.
#pragma once

#include "backends/sim/fabric/topology.h"
#include "sim/field/rows.h"

namespace freeflow::sim {

Result<roce::Topology> ReadTopologyFile(Rows rows, Warnings& warnings);

}  // namespace freeflow::sim
