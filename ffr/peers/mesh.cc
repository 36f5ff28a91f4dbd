#include "ffr/peers/mesh.h"

namespace freeflow::router {

void Mesh::Hold(TenantId tenant, const Gid& address) {
  if (own_[{tenant, address}]++ != 0) return;
  OnClaim(self_, {tenant, address, true});
  links_.Broadcast(Claim{tenant, address, true});
}

void Mesh::Release(TenantId tenant, const Gid& address) {
  if (--own_.at({tenant, address}) != 0) return;
  own_.erase({tenant, address});
  OnClaim(self_, {tenant, address, false});
  links_.Broadcast(Claim{tenant, address, false});
}

// Two hosts that were out of touch may both have an address. Each then keeps to its own.
std::optional<NodeId> Mesh::Locate(TenantId tenant, const Gid& address) const {
  if (own_.contains({tenant, address})) return self_;
  const auto found = claims_.lower_bound({tenant, address, {}});
  if (found == claims_.end() || std::get<TenantId>(*found) != tenant ||
      std::get<Gid>(*found) != address)
    return std::nullopt;
  return std::get<NodeId>(*found);
}

std::span<const NodeId> Mesh::NodesOf(TenantId tenant) {
  nodes_.clear();
  for (auto it = claim_counts_.lower_bound({tenant, {}});
       it != claim_counts_.end() && it->first.first == tenant; ++it)
    nodes_.push_back(it->first.second);
  return nodes_;
}

std::vector<Claim> Mesh::OwnClaims() const {
  std::vector<Claim> claims;
  claims.reserve(own_.size());
  for (const auto& [name, holders] : own_) claims.push_back({name.first, name.second});
  return claims;
}

void Mesh::OnLinked(const Hello& hello) {
  for (const Claim& claim : hello.claims) OnClaim(hello.node, claim);
  handlers_.on_contact(hello.node, true);
}

void Mesh::OnUnlinked(NodeId node) {
  handlers_.on_contact(node, false);
  std::erase_if(claims_, [node](const auto& claim) { return std::get<NodeId>(claim) == node; });
  std::erase_if(claim_counts_, [node](const auto& count) { return count.first.second == node; });
}

void Mesh::OnClaim(NodeId node, const Claim& claim) {
  const std::tuple entry(claim.tenant, claim.address, node);
  if (claim.held) {
    if (claims_.insert(entry).second) ++claim_counts_[{claim.tenant, node}];
  } else if (claims_.erase(entry) != 0 && --claim_counts_[{claim.tenant, node}] == 0) {
    claim_counts_.erase({claim.tenant, node});
  }
}

}  // namespace freeflow::router
