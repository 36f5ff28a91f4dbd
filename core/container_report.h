// What a shard can tell about a container.
#pragma once

#include <cstdint>
#include <optional>

#include "core/peer_message.h"

namespace freeflow {

struct Usage {
  uint32_t contexts = 0;
  uint32_t pds = 0;
  uint32_t regions = 0;
  uint32_t channels = 0;
  uint32_t cqs = 0;
  uint32_t qps = 0;
  uint32_t srqs = 0;
  uint32_t windows = 0;
  uint32_t memberships = 0;
  uint64_t registered_bytes = 0;
  uint32_t cm_ids = 0;
  uint32_t cm_listeners = 0;
  bool operator==(const Usage&) const = default;
};

struct Traffic {
  uint64_t requests = 0;  // handed to the NIC
  uint64_t bytes = 0;     // of those requests; a READ counts for the reader
  uint64_t errors = 0;    // failed completions, not counting flushed ones
  uint64_t denials = 0;   // connections and datagrams that the rules stopped

  Traffic& operator+=(const Traffic& other) {
    requests += other.requests;
    bytes += other.bytes;
    errors += other.errors;
    denials += other.denials;
    return *this;
  }
};

struct ContainerReport {
  Usage usage;
  Traffic traffic;
};

// A QP that has been given a peer.
struct ConnectionReport {
  ContainerId container{};
  peer::Connection names;
  QpType type{};
  QpState state{};
  PhysicalQpn physical{};
  std::optional<NodeId> peer_node;
  std::optional<PhysicalQpn> peer_physical;  // once both ends have agreed
  std::optional<uint16_t> port;              // the listener's, if RDMA-CM made it
  bool outside = false;                      // the peer runs no FreeFlow
};

}  // namespace freeflow
