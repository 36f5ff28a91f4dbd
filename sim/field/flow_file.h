// A flow file of HPCC, ConWeave, ns3-datacenter or ns3-rdma.
#pragma once

#include <functional>

#include "sim/field/limits.h"
#include "sim/field/rows.h"

namespace freeflow::sim {

inline constexpr uint16_t kDefaultPort = 100;

// Both have six columns. ConWeave's is HPCC's without the port.
enum class FlowFormat : uint8_t { kHpcc, kNs3Rdma };

struct FlowRow {
  Node from;
  Node to;
  uint32_t priority_group;
  uint16_t port = kDefaultPort;
  uint64_t bytes = 0;
  Picos start{};
  Picos stop = kNoTime;
};

// Without a format, the rows have to fit just one. ns3-rdma counts packets of `mtu` bytes. A
// failure of `add` is given its row's line.
Result<> ReadFlowFile(Rows rows, std::optional<FlowFormat> format, uint32_t mtu,
                      const std::function<Result<>(const FlowRow&)>& add, Warnings& warnings);

}  // namespace freeflow::sim
