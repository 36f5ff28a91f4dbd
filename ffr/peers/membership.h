// Which host has which tenant's address. The router asks on its own thread, and never waits for the
// answer, so an implementation keeps a local copy.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/ids.h"

namespace freeflow::router {

class Membership {
 public:
  // A container on this host has taken the address, or let go of it. Several can share one.
  virtual void Hold(TenantId tenant, const Gid& address) = 0;
  virtual void Release(TenantId tenant, const Gid& address) = 0;

  virtual NodeId self() const = 0;
  // As Host has them (core/host.h).
  virtual std::optional<NodeId> Locate(TenantId tenant, const Gid& address) const = 0;
  virtual std::span<const NodeId> NodesOf(TenantId tenant) = 0;

 protected:
  ~Membership() = default;
};

// From a hash of its name, so that hosts agree on it without asking each other.
TenantId TenantIdOf(std::string_view name);

}  // namespace freeflow::router
