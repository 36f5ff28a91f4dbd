// Policies that select by label, as Kubernetes' NetworkPolicies do. Each address has a profile
// that says all about it, so a pod that comes or goes changes no other's. Profiles only narrow
// what a tenant's rules allow.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/policy/rules.h"

namespace freeflow {

// A connection counts as TCP, and a datagram as UDP.
enum class Protocol : uint8_t { kTcp, kUdp };

// Whether a tenant has profiles, and whether they are known to be the latest.
enum class Profiles : uint8_t { kUnused, kCurrent, kStale };

struct Profile {
  // Stands for one selector of one policy.
  using Tag = uint64_t;

  // Lets sources that have the tag reach this address. Traffic with no port counts as port 0.
  struct Opening {
    Tag tag = 0;
    Protocol protocol{};
    PortRange ports;
  };

  // Why traffic in that direction needs an opening. Empty if it needs none.
  std::string ingress_isolation;
  std::string egress_isolation;
  std::vector<Tag> tags;         // in order
  std::vector<Opening> ingress;  // in its own isolation
  std::vector<Opening> egress;   // in the source's
};

// Pods on the host's network share an address, and traffic must then suit each of them. A pod may
// always reach itself. Returns the isolation that stops the traffic, or nothing.
std::string_view FindIsolation(std::span<const Profile> from, std::span<const Profile> to,
                               Protocol protocol, Port port);

}  // namespace freeflow
