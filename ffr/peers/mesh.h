// A cluster of routers that were told each other's addresses. Each tells the others directly which
// addresses it hosts. One with no peers is a host on its own.
#pragma once

#include <map>
#include <set>

#include "ffr/peers/membership.h"
#include "ffr/peers/peer_links.h"

namespace freeflow::router {

class Mesh final : public Membership, private PeerLinks::Listener {
 public:
  // What the mesh hears goes to these.
  struct Handlers {
    std::function<void(NodeId, const peer::Message&)> on_message;
    std::function<void(NodeId, bool reachable)> on_contact;
  };

  Mesh(NodeId self, EventLoop& loop, Handlers handlers)
      : self_(self), handlers_(std::move(handlers)), links_(loop, *this) {}

  PeerLinks& links() { return links_; }

  void Hold(TenantId tenant, const Gid& address) override;
  void Release(TenantId tenant, const Gid& address) override;
  NodeId self() const override { return self_; }
  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) const override;
  std::span<const NodeId> NodesOf(TenantId tenant) override;

 private:
  std::vector<Claim> OwnClaims() const override;
  void OnLinked(const Hello& hello) override;
  void OnUnlinked(NodeId node) override;
  void OnClaim(NodeId node, const Claim& claim) override;
  void OnMessage(NodeId node, const peer::Message& message) override {
    handlers_.on_message(node, message);
  }

  NodeId self_;
  Handlers handlers_;
  std::map<std::pair<TenantId, Gid>, uint32_t> own_;    // how many containers hold each
  std::set<std::tuple<TenantId, Gid, NodeId>> claims_;  // this node's too
  std::map<std::pair<TenantId, NodeId>, uint32_t> claim_counts_;
  std::vector<NodeId> nodes_;
  PeerLinks links_;
};

}  // namespace freeflow::router
