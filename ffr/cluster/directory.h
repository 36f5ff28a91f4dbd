// Which hosts there are, and which of them has which tenant's address. The router never waits for
// the orchestrator, so it keeps this copy.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/types/addresses.h"
#include "ffo/client/pod_table.h"

namespace freeflow::router {

class Directory {
 public:
  struct Changes {
    bool hosts = false;
    bool addresses = false;
    std::set<TenantId> nodes_of;  // the tenants whose nodes have changed
    std::set<TenantId> unpaired;  // those in which a container with two addresses has lost one
    std::set<TenantId> profiles_of;
  };

  explicit Directory(NodeId self) : self_(self) {}

  Changes Apply(const api::Update& update);

  // A container on this host has taken the address, or let go of it. Several can share one.
  void Hold(TenantId tenant, const Gid& address);
  void Release(TenantId tenant, const Gid& address);

  // As Host has them (core/host/host.h).
  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) const;
  std::optional<Gid> OtherAddress(TenantId tenant, const Gid& address) const;
  // The tenant's lowest address above that one, if it has any.
  std::optional<Gid> NextAddress(TenantId tenant, const Gid& after) const;
  // Replaces what `nodes` holds.
  void ListNodesOf(TenantId tenant, std::vector<NodeId>& nodes) const;

  bool HasOtherTenants(TenantId tenant) const {
    return !counts_.empty() &&
           (counts_.begin()->first.first != tenant || counts_.rbegin()->first.first != tenant);
  }

  const ffo::PodTable& pods() const { return pods_; }
  NodeId self() const { return self_; }
  std::vector<NodeId> hosts() const;
  // Its address, if it has no name.
  std::string NameOf(NodeId node) const;
  size_t remote_addresses() const { return remote_.size(); }

 private:
  using Key = std::pair<TenantId, Gid>;
  template <typename T>
  struct Marked {
    T value;
    uint32_t round;  // in which it was last named
  };

  void Count(TenantId tenant, NodeId node, int change, Changes& changes);
  void DropUnnamed(Changes& changes);

  NodeId self_;
  std::map<Key, uint32_t> own_;  // how many containers hold each
  // What the store places here, with its round. A migration changes the store and `own_` at
  // different moments, and the address must not be nowhere in between.
  std::map<Key, uint32_t> claimed_;
  std::map<Key, Marked<NodeId>> remote_;
  std::map<Key, Marked<Gid>> others_;  // of containers with two addresses, on any host
  std::map<NodeId, Marked<std::string>> hosts_;
  std::map<std::pair<TenantId, NodeId>, int64_t> counts_;
  ffo::PodTable pods_;
  uint32_t round_ = 0;
  bool starting_over_ = false;
};

}  // namespace freeflow::router
