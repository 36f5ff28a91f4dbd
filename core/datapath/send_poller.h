// Learns when a QP has a send to do, and then marks it ready at the scheduler.
//
// A QP that sent lately is watched: the shard looks at its ring on every poll. Any other QP rings a
// doorbell (doorbells.h). SendPhase lists the states.
#pragma once

#include <utility>
#include <vector>

#include "core/device/context.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class SendPoller {
 public:
  explicit SendPoller(Runtime& runtime);

  // The QP's ring is empty for now, and the scheduler does not hold it.
  void AwaitSends(QueuePair& qp);
  // The scheduler does not hold it either, but it waits for more than a new send.
  void Block(QueuePair& qp) { SetPhase(qp, SendPhase::kBlocked); }
  // What blocked the QP may be over.
  void Unblock(QueuePair& qp) {
    if (qp.send.phase == SendPhase::kBlocked) MakeReady(qp);
  }
  // The QP needs a turn, whatever its send ring holds.
  void AskForTurn(QueuePair& qp);
  // The QP is being destroyed, or is away.
  void StopSends(QueuePair& qp);
  void OnDoorbell(QueuePair& qp);

  // Marks each watched QP that has a new send as ready, and stops watching the idle ones. But if
  // just one QP has work, it returns that one, still watched, for the bypass (bypass.h).
  QueuePair* ScanWatched() {
    if (watched_.empty()) return nullptr;
    if (HasReady()) return ReviewWatched();
    QueuePair* lone = nullptr;
    for (QueuePair* qp : watched_) {
      if (qp->send.ring.HasNext()) {
        if (std::exchange(lone, qp) != nullptr) return ReviewWatched();
      } else if (runtime_.now() - qp->send.phase_since > kWatchTime) {
        return ReviewWatched();
      }
    }
    return lone;
  }
  bool HasWatchedSend() const;
  bool HasReady() const { return ready_ != 0; }
  // It changes whenever a QP becomes ready.
  uint32_t readied() const { return readied_; }

 private:
  static constexpr Duration kWatchTime = std::chrono::microseconds(200);

  void SetPhase(QueuePair& qp, SendPhase phase) {
    ready_ -= std::exchange(qp.send.phase, phase) == SendPhase::kReady;
  }
  std::nullptr_t ReviewWatched();
  void MakeReady(QueuePair& qp);
  void GoQuiet(QueuePair& qp);

  Runtime& runtime_;
  std::vector<QueuePair*> watched_;
  uint32_t ready_ = 0;  // QPs that the scheduler holds
  uint32_t readied_ = 0;
};

}  // namespace freeflow
