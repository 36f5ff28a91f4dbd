// Learns when a QP has a send to do, and then marks it ready at the scheduler.
//
// A QP that sent lately is watched: the shard looks at its ring on every poll. Any other QP rings a
// doorbell (doorbells.h). SendPhase lists the states.
#pragma once

#include <vector>

#include "core/device/context.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class SendPoller {
 public:
  explicit SendPoller(Runtime& runtime);

  // The QP's ring is empty for now, and the scheduler does not hold it.
  void AwaitSends(QueuePair& qp);
  // What blocked the QP may be over.
  void Unblock(QueuePair& qp);
  // The QP needs a turn, whatever its send ring holds.
  void AskForTurn(QueuePair& qp);
  // The QP is being destroyed, or is away.
  void StopSends(QueuePair& qp);
  void OnDoorbell(QueuePair& qp);

  // Marks each watched QP that has a new send as ready, and stops watching the idle ones.
  void ScanWatched();
  bool HasWatchedSend() const;
  // It changes whenever a QP becomes ready.
  uint32_t readied() const { return readied_; }

 private:
  void MakeReady(QueuePair& qp);
  void GoQuiet(QueuePair& qp);

  Runtime& runtime_;
  std::vector<QueuePair*> watched_;
  uint32_t readied_ = 0;
};

}  // namespace freeflow
