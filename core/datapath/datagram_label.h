// What comes before the payload of a datagram, between two shards.
#pragma once

#include "core/abi/limits.h"
#include "core/datapath/grh.h"
#include "core/nic/nic.h"

namespace freeflow {

inline constexpr uint8_t kLabelVersion = 1;
inline constexpr VirtualQpn kMulticastQpn{0xffffff};

struct DatagramLabel {
  uint8_t version;
  uint8_t with_immediate;
  uint8_t solicited;
  uint8_t has_port;
  uint16_t port;  // on which the sender learnt of the destination from RDMA-CM
  uint16_t reserved;
  TenantId tenant;
  Route route;
  VirtualQpn from;
  VirtualQpn to;
  uint32_t qkey;
  uint32_t immediate;
};
static_assert(sizeof(DatagramLabel) + abi::kMaxDatagramBytes == nic::kMaxDatagramBytes);

}  // namespace freeflow
