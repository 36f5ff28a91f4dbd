// Keeps a physical QP in step with its virtual QP, and agrees with the peer's node on both ends.
//
// A QP that reaches ReadyToReceive offers its physical end to the node of the peer that it names.
// That node answers only if its QP names this one in turn, in the same tenant, so a guessed QP
// number reaches nothing. Each side then connects its physical QP and says so. Sends wait for that.
#pragma once

#include <optional>

#include "core/shard_state.h"

namespace freeflow {

// Takes the physical QP one step towards what the virtual one needs, and goes on as the NIC
// answers. When no step is left that this node can take alone, it calls Link::on_settled.
void Reconcile(ShardState& shard, QueuePair& qp);

// A request about the QP's physical counterpart. For a UD QP it succeeds by itself, in a later
// poll, once no receive of its is being filled.
void AskNicAbout(ShardState& shard, const QueuePair& qp, const nic::ControlRequest& request,
                 NicContinuation then);

// The virtual QP has just been given a peer.
void StartLink(ShardState& shard, QueuePair& qp);
// Looks for the peer's node and offers it this end.
void OfferLink(ShardState& shard, QueuePair& qp);
void ForgetPeerEnd(QueuePair& qp);
// The virtual QP has left `connection`.
void DropLink(ShardState& shard, QueuePair& qp, const peer::Connection& connection);

// See Shard::SetReachable().
void OnContactChanged(ShardState& shard, NodeId node, bool reachable);
// See Shard::OnDirectoryChanged().
void OnDirectoryChanged(ShardState& shard);

// Moves the QP to Error, with `event` if no completion tells the program.
void FailQp(ShardState& shard, QueuePair& qp, std::optional<AsyncEvent> event);

// The QP is in Error and the NIC has let go of its requests.
inline bool IsFlushing(const QueuePair& qp) {
  return qp.attributes.state == QpState::kError && qp.link.state == QpState::kError;
}

peer::Connection ConnectionOf(const QueuePair& qp);

// The QP at this end of a connection that `from` describes, if it agrees. Otherwise null.
QueuePair* FindConnected(ShardState& shard, NodeId from, const peer::Connection& connection);

void OnMessage(ShardState& shard, NodeId from, const peer::Link& message);
void OnMessage(ShardState& shard, NodeId from, const peer::Unlink& message);

}  // namespace freeflow
