// RDMA-CM's handshake, between the caller's node and the callee's:
//
//   caller   kCalling ── request →  kCalled     callee
//            kAnswered ← accept ──  kAccepted
//            kConnected ─ ready →   kConnected
//
// Either side can end the call at any stage. Nodes lose messages only while they are out of touch,
// so each repeats its last one when they meet again, and answers an unknown call with an end.
// A host that runs no FreeFlow takes part as the node kOutside, for which the NIC speaks.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// The ID is kRouted, kCalled and kAnswered for these three, and has its offer.
void Call(ShardState& shard, CmId& id);
void Accept(ShardState& shard, CmId& id);
void Establish(ShardState& shard, CmId& id);

// Ends the ID's call and tells the peer. Only the status, cause and offer of `end` count.
void HangUp(ShardState& shard, CmId& id, cm::Message end);
// The same, and tells its own program too.
void BreakOff(ShardState& shard, CmId& id, const cm::Message& end);
// The program asks for that. The call may be over already.
void Disconnect(ShardState& shard, CmId& id);

// For a move. The first closes the ID and tells nobody. The second takes up the call of a restored
// one, which then asks its peer to repeat itself until it has.
void SuspendCall(ShardState& shard, CmId& id);
void ResumeCall(ShardState& shard, CmId& id);
// Call it from CmTables::next_asking on.
void AskPeersOfMovedCalls(ShardState& shard);

// The ID of this container that was told of that QP, or null.
CmId* FindIntroducer(const Container& container, const Gid& peer, VirtualQpn peer_qpn);

void OnMessage(ShardState& shard, NodeId from, const cm::Message& message);
void OnCmContactChanged(ShardState& shard, NodeId node, bool reachable);
void RunCmTimers(ShardState& shard);

}  // namespace freeflow
