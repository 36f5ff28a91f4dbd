// Datagrams that are sent from relayed memory (relay.h), or received into it.
#pragma once

#include <optional>
#include <span>

#include "core/completion_path.h"
#include "core/shard_state.h"

namespace freeflow {

// Copies the SGEs' bytes to `to`, which has room for them. None while the library is reading them:
// the QP then gets another turn, and calls this again for the same send.
std::optional<Status> GatherByRelay(ShardState& shard, QueuePair& qp,
                                    std::span<const abi::ScatterEntry> list,
                                    std::span<std::byte> to);
inline bool IsGathering(const QueuePair& qp) {
  return qp.relayed && qp.relayed->send && qp.relayed->send->in_flight();
}

// Takes the QP's next receive, whose SGEs are `list`, and completes it once those before it have
// completed and the GRH and payload are in place. False, with nothing taken, if there is no staging
// memory.
bool ScatterByRelay(ShardState& shard, QueuePair& qp, std::span<const abi::ScatterEntry> list,
                    std::span<const std::byte> grh, std::span<const std::byte> payload,
                    const nic::Completion& outcome, Sender source);
// The same for a receive that needs no copy, but must not pass the others.
void CompleteBehindRelayed(QueuePair& qp, const nic::Completion& outcome, Sender source);
inline bool IsScattering(const QueuePair& qp) {
  return qp.relayed && !qp.relayed->receives.empty();
}
inline bool HasRoomToScatter(const QueuePair& qp) {
  constexpr size_t kMaxWaitingReceives = 4096;
  return !qp.relayed || qp.relayed->receives.size() < kMaxWaitingReceives;
}

}  // namespace freeflow
