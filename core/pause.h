// Brings a connection to rest so that one end can move, and joins it again afterwards.
//
// Both ends stop taking sends. An end has settled when it knows of each send whether it has taken
// effect. When both have, each resets its physical QP, and they agree on new ends as in link.h.
// A pause runs to that end even if its move is called off.
//
// Mostly an end settles because the NIC has completed all. But a message can wait for a receive for
// ever. Then the peer promises to take no more, and says how many it has taken. Once the first
// message beyond those leads the queue, nothing from there on can have happened, and all of it is
// taken back to be sent again. So no atomic or READ is ever in doubt.
//
// Each message states its sender's whole stage, so a lost one is simply said again.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// Sends wait this long after the last sign of a peer that is moving.
inline constexpr Duration kPausePatience = std::chrono::seconds(30);

// The QP's context has just become held, or is so no longer.
void HoldQp(ShardState& shard, QueuePair& qp);
void ReleaseQp(ShardState& shard, QueuePair& qp);
// Of a held QP: the NIC can do nothing more for it.
bool IsAtRest(const QueuePair& qp);

// For link.cc.
void AdvancePause(ShardState& shard, QueuePair& qp);
void TellPause(ShardState& shard, QueuePair& qp, bool wants_answer);
void OnPeerEndGone(ShardState& shard, QueuePair& qp);
// The virtual QP has left its peer.
void CancelPause(QueuePair& qp);
// The physical QP has left its connection.
void Thaw(ShardState& shard, QueuePair& qp);
// No QP here can take the offer. Tells the sender whether to wait, if that is known.
void AnswerInVain(ShardState& shard, NodeId from, const peer::Link& offer);

// Call it from ShardState::next_pause_review on.
void ReviewPauses(ShardState& shard);
void OnMessage(ShardState& shard, NodeId from, const peer::Pause& message);

}  // namespace freeflow
