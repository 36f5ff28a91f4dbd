// What the operator says of how fast something may send, and how it ranks beside its siblings.
#pragma once

#include <array>
#include <cstdint>

#include "core/nic/nic.h"

namespace freeflow {

// The most in a second. 0 is no limit.
struct Limit {
  uint64_t bits = 0;
  uint64_t requests = 0;

  bool operator==(const Limit&) const = default;
};

// Of a tenant among tenants, or of a container among those of its tenant.
struct Terms {
  Limit limit;
  uint64_t guaranteed_bits = 0;  // a second
  uint32_t weight = 1;
  nic::Priority priority = nic::Priority::kNormal;
  // Of a tenant that sends from several shards: how much of its weight and guarantee is this one's.
  double part = 1;

  // Each step of priority multiplies the weight by 16. It is no strict order, so none starves.
  uint32_t ScaledWeight() const { return weight << 4 * Raw(priority); }
  bool operator==(const Terms&) const = default;
};

// The most payload that others may put into a container, and into its tenant's containers on its
// host, in bits a second. 0 is no limit.
struct IngressLimit {
  ContainerId container{};
  uint64_t container_bits = 0;
  uint64_t tenant_bits = 0;

  bool limits() const { return container_bits != 0 || tenant_bits != 0; }
  bool operator==(const IngressLimit&) const = default;
};

// What holds traffic back, other than a limit of its sender's.
enum class Hindrance : uint8_t {
  kLine,        // others' shares of the sender's port
  kReceiver,    // others' shares of the receiver's port
  kFabric,      // others' shares of a link in between
  kIngress,     // the receiver's ingress limit
  kCongestion,  // the network itself
};
inline constexpr std::array kHindranceNames = {"line", "receiver", "fabric", "ingress_rate",
                                               "congestion"};

}  // namespace freeflow
