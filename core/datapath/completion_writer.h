// Writes CQEs to a program's CQs, and retires the WQEs that they complete.
#pragma once

#include "core/datapath/doorbells.h"
#include "core/datapath/receive_path.h"
#include "core/device/connection_control.h"
#include "core/device/events.h"

namespace freeflow {

class CompletionWriter {
 public:
  CompletionWriter(Events& events, ReceivePath& receives, Doorbells& doorbells,
                   ConnectionControl& control);

  // The NIC has finished the send that `outcome` names.
  void CompleteSend(QueuePair& qp, nic::Completion outcome);
  // The sends before ring index `end` have succeeded with no completion from the NIC
  // (send_batch.h).
  void CompleteUnreported(QueuePair& qp, uint32_t end);
  // Completes the oldest send, and fails the QP unless that succeeded. The NIC has none of its
  // sends.
  void CompleteNextSend(QueuePair& qp, Status status, uint32_t length = 0);
  // Completes a receive that was taken from its ring, and fails the QP unless that succeeded.
  void CompleteReceive(QueuePair& qp, const nic::Completion& outcome, Sender source);

  // These complete up to `most` WQEs as flushed, and return how many. The NIC has none of them.
  uint32_t FlushSends(QueuePair& qp, uint32_t most = UINT32_MAX);
  uint32_t FlushReceives(QueuePair& qp, uint32_t most = UINT32_MAX);

 private:
  void Notify(QueuePair& qp, CompletionQueue& cq, bool solicited);
  void Overrun(QueuePair& qp, CompletionQueue& cq);
  template <typename Entry>
  void Complete(QueuePair& qp, CompletionQueue& cq, WorkRingReader<Entry>& ring,
                uint64_t request_id, const nic::Completion& outcome, Sender source);
  void CompleteOwnReceive(QueuePair& qp, const nic::Completion& outcome, Sender source);

  Events& events_;
  ReceivePath& receives_;
  Doorbells& doorbells_;
  ConnectionControl& control_;
};

}  // namespace freeflow
