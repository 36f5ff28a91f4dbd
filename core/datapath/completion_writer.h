// Writes CQEs to a program's CQs, and retires the WQEs that they complete.
#pragma once

#include "core/accounting/traffic_counters.h"
#include "core/datapath/doorbells.h"
#include "core/datapath/receive_path.h"
#include "core/device/connection_control.h"
#include "core/device/events.h"

namespace freeflow {

class CompletionWriter {
 public:
  CompletionWriter(TrafficCounters& traffic, Events& events, ReceivePath& receives,
                   Doorbells& doorbells, ConnectionControl& control);

  // The NIC has finished the send that `outcome` names.
  void CompleteSend(QueuePair& qp, nic::Completion outcome);
  // The same, but quicker, for a connected QP's send that has succeeded.
  [[gnu::always_inline]] void CompleteSucceeded(QueuePair& qp, const nic::Completion& outcome) {
    WorkRingReader<abi::SendWqe>& ring = qp.send.ring;
    CompletionQueue& cq = *qp.send_cq;
    const auto& entry = ring.slots().At<SingleSgeWqe>(outcome.id);
    const WqeHead head = HeadOf(entry.send);
    if (head.opcode > Opcode::kRead || (head.count != 1 && !(head.flags & send_flag::kInline)) ||
        !((head.flags | qp.forced_send_flags) & send_flag::kSignalled) || !cq.ring.HasRoom())
      return CompleteSend(qp, outcome);
    ring.RetireUpTo(outcome.id + 1);
    cq.ring.Write(SuccessOf(entry, head, qp.qpn, qp.attributes.peer_qpn), qp.creation.qp,
                  ring.retired_word(), ring.retired());
    Notify(qp, cq, false);
  }
  // The sends before ring index `end` have succeeded with no completion from the NIC
  // (send_batch.h).
  void CompleteUnreported(QueuePair& qp, uint32_t end) {
    const uint32_t retired = qp.send.ring.retired();
    if (end != retired && static_cast<int32_t>(qp.send.unreported_end - retired) > 0)
      CompleteRun(qp, end);
  }
  // Completes the oldest send, and fails the QP unless that succeeded. The NIC has none of its
  // sends.
  void CompleteNextSend(QueuePair& qp, Status status, uint32_t length = 0);
  // Completes a receive that was taken from its ring, and fails the QP unless that succeeded.
  void CompleteReceive(QueuePair& qp, const nic::Completion& outcome, Sender source);

  // These complete up to `most` WQEs as flushed, and return how many. The NIC has none of them.
  uint32_t FlushSends(QueuePair& qp, uint32_t most = UINT32_MAX);
  uint32_t FlushReceives(QueuePair& qp, uint32_t most = UINT32_MAX);

 private:
  // Of a SEND, WRITE or READ that is inline or has one SGE. Nothing is decided by these fields but
  // what the program itself is told.
  static abi::WorkCompletion SuccessOf(const SingleSgeWqe& entry, WqeHead head, VirtualQpn qpn,
                                       VirtualQpn peer_qpn) {
    static constexpr std::array<uint8_t, 8> kOpcodes = [] {
      std::array<uint8_t, 8> opcodes{};
      for (uint8_t i = 0; uint8_t& opcode : opcodes) opcode = Raw(CompletionOpcodeOf(Opcode{i++}));
      return opcodes;
    }();
    return {.request_id = LoadOnce<uint64_t>(&entry.send.request_id),
            .opcode = kOpcodes[Raw(head.opcode) % kOpcodes.size()],
            .length = head.flags & send_flag::kInline ? head.count
                                                      : LoadOnce<uint32_t>(&entry.data.length),
            .qpn = qpn,
            .source_qpn = peer_qpn};
  }
  void Notify(QueuePair& qp, CompletionQueue& cq, bool solicited) {
    cq.overrun = false;
    if (cq.channel != nullptr && cq.ring.Disarm(solicited))
      events_.RaiseCompletionEvent(*qp.context, cq);
  }
  void CompleteRun(QueuePair& qp, uint32_t end);
  void Overrun(QueuePair& qp, CompletionQueue& cq);
  template <typename Entry>
  void Complete(QueuePair& qp, CompletionQueue& cq, WorkRingReader<Entry>& ring,
                uint64_t request_id, const nic::Completion& outcome, Sender source);
  void CompleteOwnReceive(QueuePair& qp, const nic::Completion& outcome, Sender source);

  TrafficCounters& traffic_;
  Events& events_;
  ReceivePath& receives_;
  Doorbells& doorbells_;
  ConnectionControl& control_;
};

}  // namespace freeflow
