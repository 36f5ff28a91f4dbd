#include "core/datapath/doorbells.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace freeflow {
namespace {

// Bounds what one context's doorbells can add to a poll.
constexpr int kDoorbellWordsPerPoll = 4;

uint32_t TakeLowestBit(uint64_t& bits) {
  const auto index = static_cast<uint32_t>(std::countr_zero(bits));
  bits &= bits - 1;
  return index;
}

}  // namespace

Doorbells::Doorbells(Runtime& runtime, SendPoller& poller, ReceivePath& receives,
                     ConnectionControl& control)
    : runtime_(runtime), poller_(poller), receives_(receives), control_(control) {}

void Doorbells::AnswerDoorbell(QueuePair& qp) {
  if (qp.send.phase == SendPhase::kStopped) return;
  if (qp.lent) return control_.Reconcile(qp);
  if (qp.receive.wanted) receives_.OnReceiveDoorbell(qp);
  poller_.OnDoorbell(qp);
}

void Doorbells::AnswerDoorbell(Context& context, uint32_t doorbell) {
  if (doorbell < context.qp_by_handle.size()) {
    if (QueuePair* qp = context.qp_by_handle[doorbell]) AnswerDoorbell(*qp);
  } else if (doorbell >= abi::kMaxQpHandles) {
    const auto srq = context.srqs.find(SrqHandle{doorbell - abi::kMaxQpHandles});
    if (srq != context.srqs.end()) receives_.OnReceiveDoorbell(srq->second);
  }
}

// New bits are taken from the page only when the old ones are served, so none starves.
void Doorbells::AnswerDoorbells(Context& context) {
  context.last_active = runtime_.now();
  runtime_.NoteWork();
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
      AnswerDoorbell(context, word * 64 + TakeLowestBit(bits));
    }
  }
}

void Doorbells::AnswerAll(Context& context) {
  // A program that keeps ringing gets no more than its QPs could need.
  const size_t rounds = context.qp_by_handle.size() / 64 / kDoorbellWordsPerPoll + 2;
  for (size_t i = 0; i < rounds && HasDoorbells(context); ++i) AnswerDoorbells(context);
}

void Doorbells::Activate(Context& context) {
  if (context.closing || context.IsAway()) return;
  context.active = true;
  context.page->router_state.store(abi::RouterState::kPolling, std::memory_order_relaxed);
  active_.push_back(&context);
}

void Doorbells::DeactivateIdle(Duration idle) {
  std::erase_if(active_, [&](Context* context) {
    if (runtime_.now() - context->last_active < idle) return false;
    context->page->router_state.store(abi::RouterState::kAsleep);
    context->active = HasDoorbells(*context);
    return !context->active;
  });
}

bool Doorbells::AnnounceSleep(const abi::DoorbellPage* defers_for) {
  using enum abi::RouterState;
  for (Context* context : active_) {
    context->page->router_state.store(context->page == defers_for ? kWakeDeferred : kAsleep,
                                      std::memory_order_relaxed);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const bool work = std::ranges::any_of(active_, [](auto* c) { return HasDoorbells(*c); }) ||
                    poller_.HasWatchedSend();
  if (work) AnnounceWake();
  return !work;
}

void Doorbells::AnnounceWake() {
  for (Context* context : active_) {
    context->page->router_state.store(abi::RouterState::kPolling, std::memory_order_relaxed);
  }
}

void Doorbells::Deactivate(Context& context) {
  if (std::exchange(context.active, false)) std::erase(active_, &context);
}

}  // namespace freeflow
