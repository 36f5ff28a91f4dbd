#include "core/doorbells.h"

#include <algorithm>
#include <bit>

#include "core/receive_path.h"

namespace freeflow {
namespace {

constexpr Duration kWatchTime = std::chrono::microseconds(200);
// Bounds what one context's doorbells can add to a poll.
constexpr int kDoorbellWordsPerPoll = 4;

uint32_t TakeLowestBit(uint64_t& bits) {
  const auto index = static_cast<uint32_t>(std::countr_zero(bits));
  bits &= bits - 1;
  return index;
}

void MakeReady(ShardState& shard, QueuePair& qp) {
  qp.send.phase = SendPhase::kReady;
  qp.send.phase_since = shard.now;
  shard.policy.MarkReady(qp.flow, shard.now);
}

void GoQuiet(ShardState& shard, QueuePair& qp) {
  qp.send.phase = SendPhase::kQuiet;
  qp.header->sends_watched.store(0, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (qp.send.ring.HasNext()) {
    qp.header->sends_watched.store(1, std::memory_order_relaxed);
    MakeReady(shard, qp);
  }
}

void AnswerDoorbell(ShardState& shard, QueuePair& qp) {
  if (qp.send.phase == SendPhase::kStopped) return;
  if (qp.receive.wanted) OnReceiveDoorbell(shard, qp);
  if (qp.send.phase == SendPhase::kQuiet && qp.send.ring.HasNext()) {
    qp.header->sends_watched.store(1, std::memory_order_relaxed);
    MakeReady(shard, qp);
  }
}

void AnswerDoorbell(ShardState& shard, Context& context, uint32_t doorbell) {
  if (doorbell < context.qp_by_handle.size()) {
    if (QueuePair* qp = context.qp_by_handle[doorbell]) AnswerDoorbell(shard, *qp);
  } else if (doorbell >= abi::kMaxQpHandles) {
    const auto srq = context.srqs.find(SrqHandle{doorbell - abi::kMaxQpHandles});
    if (srq != context.srqs.end()) OnReceiveDoorbell(shard, srq->second);
  }
}

bool HasDoorbells(const Context& context) {
  return (context.doorbells.groups | context.doorbells.words | context.page->top.load()) != 0;
}

// New bits are taken from the page only when the old ones are served, so none starves.
void AnswerDoorbells(ShardState& shard, Context& context) {
  TakenDoorbells& taken = context.doorbells;
  abi::DoorbellPage& page = *context.page;
  if ((taken.groups | taken.words) == 0) {
    taken.groups = page.top.exchange(0) & ((uint64_t{1} << page.groups.size()) - 1);
  }
  for (int i = 0; i < kDoorbellWordsPerPoll; ++i) {
    while (taken.words == 0) {
      if (taken.groups == 0) return;
      taken.group = TakeLowestBit(taken.groups);
      taken.words = page.groups[taken.group].exchange(0);
    }
    const uint32_t word = taken.group * 64 + TakeLowestBit(taken.words);
    for (uint64_t bits = page.queues[word].exchange(0); bits != 0;) {
      AnswerDoorbell(shard, context, word * 64 + TakeLowestBit(bits));
    }
  }
}

void ScanWatched(ShardState& shard) {
  std::vector<QueuePair*>& watched = shard.watched_qps;
  for (size_t i = 0; i < watched.size();) {
    QueuePair& qp = *watched[i];
    if (qp.send.ring.HasNext()) {
      MakeReady(shard, qp);
    } else if (shard.now - qp.send.phase_since > kWatchTime) {
      GoQuiet(shard, qp);
    } else {
      ++i;
      continue;
    }
    watched[i] = watched.back();
    watched.pop_back();
  }
}

}  // namespace

void Activate(ShardState& shard, Context& context) {
  if (context.closing || context.IsAway()) return;
  context.active = true;
  context.page->router_state.store(abi::RouterState::kPolling, std::memory_order_relaxed);
  shard.active_contexts.push_back(&context);
}

void AwaitSends(ShardState& shard, QueuePair& qp) {
  if (shard.watched_qps.size() >= kMaxWatchedQps) {
    GoQuiet(shard, qp);
    return;
  }
  qp.send.phase = SendPhase::kWatched;
  qp.send.phase_since = shard.now;
  shard.watched_qps.push_back(&qp);
}

void Unblock(ShardState& shard, QueuePair& qp) {
  if (qp.send.phase == SendPhase::kBlocked) MakeReady(shard, qp);
}

void AskForTurn(ShardState& shard, QueuePair& qp) {
  if (qp.send.phase == SendPhase::kReady || qp.send.phase == SendPhase::kStopped) return;
  if (qp.send.phase == SendPhase::kWatched) std::erase(shard.watched_qps, &qp);
  qp.header->sends_watched.store(1, std::memory_order_relaxed);
  MakeReady(shard, qp);
}

void StopSends(ShardState& shard, QueuePair& qp) {
  if (qp.send.phase == SendPhase::kStopped) return;
  if (qp.send.phase == SendPhase::kWatched) std::erase(shard.watched_qps, &qp);
  qp.send.phase = SendPhase::kStopped;
  shard.policy.RemoveFlow(qp.flow, shard.now);
}

void FindWork(ShardState& shard) {
  ScanWatched(shard);
  // Answering a doorbell never adds a context: it acts only on its own, which is active.
  for (Context* context : shard.active_contexts) {
    if (!HasDoorbells(*context)) continue;
    context->last_active = shard.now;
    shard.worked = true;
    AnswerDoorbells(shard, *context);
  }
}

void DeactivateIdle(ShardState& shard, Duration idle) {
  std::erase_if(shard.active_contexts, [&](Context* context) {
    if (shard.now - context->last_active < idle) return false;
    context->page->router_state.store(abi::RouterState::kAsleep);
    context->active = HasDoorbells(*context);
    return !context->active;
  });
}

bool AnnounceSleep(ShardState& shard, const abi::DoorbellPage* dozes_for) {
  using enum abi::RouterState;
  for (Context* context : shard.active_contexts) {
    context->page->router_state.store(context->page == dozes_for ? kDozing : kAsleep,
                                      std::memory_order_relaxed);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const bool work =
      std::ranges::any_of(shard.active_contexts, [](auto* c) { return HasDoorbells(*c); }) ||
      std::ranges::any_of(shard.watched_qps, [](auto* qp) { return qp->send.ring.HasNext(); });
  if (work) AnnounceWake(shard);
  return !work;
}

void AnnounceWake(ShardState& shard) {
  for (Context* context : shard.active_contexts) {
    context->page->router_state.store(abi::RouterState::kPolling, std::memory_order_relaxed);
  }
}

}  // namespace freeflow
