#include "core/datapath/send_poller.h"

#include <algorithm>

namespace freeflow {
namespace {

constexpr size_t kMaxWatchedQps = 64;

}  // namespace

SendPoller::SendPoller(Runtime& runtime) : runtime_(runtime) {}

void SendPoller::MakeReady(QueuePair& qp) {
  ++ready_;
  ++readied_;
  qp.send.phase = SendPhase::kReady;
  qp.send.phase_since = runtime_.now();
  runtime_.scheduler().MarkReady(qp.flow, runtime_.now());
}

void SendPoller::GoQuiet(QueuePair& qp) {
  SetPhase(qp, SendPhase::kQuiet);
  qp.header->sends_watched.store(0, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (qp.send.ring.HasNext()) {
    qp.header->sends_watched.store(1, std::memory_order_relaxed);
    MakeReady(qp);
  }
}

std::nullptr_t SendPoller::ReviewWatched() {
  for (size_t i = 0; i < watched_.size();) {
    QueuePair& qp = *watched_[i];
    if (qp.send.ring.HasNext()) {
      MakeReady(qp);
    } else if (runtime_.now() - qp.send.phase_since > kWatchTime) {
      GoQuiet(qp);
    } else {
      ++i;
      continue;
    }
    watched_[i] = watched_.back();
    watched_.pop_back();
  }
  return nullptr;
}

void SendPoller::AwaitSends(QueuePair& qp) {
  if (watched_.size() >= kMaxWatchedQps) {
    GoQuiet(qp);
    return;
  }
  SetPhase(qp, SendPhase::kWatched);
  qp.send.phase_since = runtime_.now();
  watched_.push_back(&qp);
}

void SendPoller::AskForTurn(QueuePair& qp) {
  if (qp.send.phase == SendPhase::kReady || qp.send.phase == SendPhase::kStopped) return;
  if (qp.send.phase == SendPhase::kWatched) std::erase(watched_, &qp);
  qp.header->sends_watched.store(1, std::memory_order_relaxed);
  MakeReady(qp);
}

void SendPoller::StopSends(QueuePair& qp) {
  if (qp.send.phase == SendPhase::kStopped) return;
  if (qp.send.phase == SendPhase::kWatched) std::erase(watched_, &qp);
  SetPhase(qp, SendPhase::kStopped);
  runtime_.scheduler().RemoveFlow(qp.flow, runtime_.now());
}

void SendPoller::OnDoorbell(QueuePair& qp) {
  if (qp.send.phase != SendPhase::kQuiet || !qp.send.ring.HasNext()) return;
  qp.header->sends_watched.store(1, std::memory_order_relaxed);
  MakeReady(qp);
}

bool SendPoller::HasWatchedSend() const {
  return std::ranges::any_of(watched_, [](const QueuePair* qp) { return qp->send.ring.HasNext(); });
}

}  // namespace freeflow
