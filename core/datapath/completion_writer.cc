#include "core/datapath/completion_writer.h"

#include <algorithm>

#include "core/device/offers.h"

namespace freeflow {
namespace {

// Of a connected QP's send, from the program's own entry.
uint32_t LengthOf(const QueuePair& qp, uint32_t index, const abi::SendWqe& entry) {
  if (entry.opcode > Opcode::kRead && entry.opcode != Opcode::kSendWithInvalidate) [[unlikely]]
    return ChangesWindow(entry.opcode) ? 0 : kAtomicBytes;
  if (entry.flags & send_flag::kInline) return entry.count;
  const auto* list = reinterpret_cast<const volatile abi::Sge*>(qp.send.ring.Payload(index));
  if (entry.count == 1) return list->length;
  uint32_t length = 0;
  for (uint32_t i = 0; i < std::min<uint32_t>(entry.count, qp.capacity.send_sges); ++i)
    length += list[i].length;
  return length;
}

// At most one ring's worth, since the program can refill it meanwhile.
template <typename Entry>
uint32_t Flush(WorkRingReader<Entry>& ring, uint32_t most, auto has_next, auto complete) {
  ring.Rewind();
  uint32_t count = 0;
  for (; count < std::min(most, ring.capacity()) && has_next(); ++count) complete(ring.retired());
  return count;
}

}  // namespace

CompletionWriter::CompletionWriter(TrafficCounters& traffic, Events& events, ReceivePath& receives,
                                   Doorbells& doorbells, ConnectionControl& control)
    : traffic_(traffic),
      events_(events),
      receives_(receives),
      doorbells_(doorbells),
      control_(control) {}

[[gnu::cold]] void CompletionWriter::Overrun(QueuePair& qp, CompletionQueue& cq) {
  if (!cq.overrun) events_.RaiseAsyncEvent(*qp.context, cq, AsyncEvent::kCqError);
  cq.overrun = true;
  control_.FailQp(qp, AsyncEvent::kQpFatal);
}

// `ring` has just retired the request.
template <typename Entry>
void CompletionWriter::Complete(QueuePair& qp, CompletionQueue& cq, WorkRingReader<Entry>& ring,
                                uint64_t request_id, const nic::Completion& outcome,
                                Sender source) {
  const bool failed = outcome.status != Status::kSuccess;
  if (failed) {
    traffic_.CountFailure(*qp.context->container, outcome.status);
  } else if (std::is_same_v<Entry, abi::ReceiveWqe>) {
    qp.context->was_reached = true;
  }
  const bool has_room = cq.ring.HasRoom();
  // Before the library can see that the router has nothing left of the QP's.
  if (failed || !has_room) qp.header->route.ticket = 0;
  const abi::Inlet* inlet = std::is_same_v<Entry, abi::ReceiveWqe> ? FindInlet(qp) : nullptr;
  if (!has_room) {
    ring.PublishRetired();
    Overrun(qp, cq);
    return;
  }
  cq.ring.Write({.request_id = request_id,
                 .status = Raw(outcome.status),
                 .opcode = Raw(outcome.opcode),
                 .vendor_error = inlet == nullptr ? 0 : inlet->delivered.load(),
                 .length = outcome.length,
                 .immediate = outcome.immediate,
                 .qpn = qp.qpn,
                 .source_qpn = source.qpn,
                 .flags = outcome.flags,
                 .source_lid = source.lid,
                 .packet_type = source.packet_type},
                qp.creation.qp, ring.retired_word(), ring.retired());
  Notify(qp, cq, outcome.solicited || failed);
}

// The NIC was not asked to report these sends, but the program may have asked. Each is inline, or
// has one SGE.
[[gnu::noinline]] void CompletionWriter::CompleteRun(QueuePair& qp, uint32_t end) {
  WorkRingReader<abi::SendWqe>& ring = qp.send.ring;
  CompletionQueue& cq = *qp.send_cq;
  // Copies, which the stores to shared memory cannot be taken to change.
  CompletionRingWriter out = cq.ring;
  const abi::Slots slots = ring.slots();
  std::atomic<uint32_t>& retired_word = ring.retired_word();
  const uint8_t forced_flags = qp.forced_send_flags;
  const QpHandle handle = qp.creation.qp;
  const VirtualQpn qpn = qp.qpn;
  const VirtualQpn peer_qpn = qp.attributes.peer_qpn;
  uint32_t index = ring.retired();
  for (; index != end; ++index) {
    const auto& entry = slots.At<SingleSgeWqe>(index);
    const WqeHead head = HeadOf(entry.send);
    if (((head.flags | forced_flags) & send_flag::kSignalled) == 0) continue;
    if (!out.HasRoom()) break;
    out.Write(SuccessOf(entry, head, qpn, peer_qpn), handle, retired_word, index + 1);
  }
  const bool wrote = out.produced() != cq.ring.produced();
  cq.ring = out;
  ring.RetireUpTo(end);
  if (wrote) Notify(qp, cq, false);
  if (index != end) Overrun(qp, cq);
}

// The entry is read again here, to spare the router a copy of every request. A program that has
// changed it since confuses only itself.
[[gnu::noinline]] void CompletionWriter::CompleteSend(QueuePair& qp, nic::Completion outcome) {
  WorkRingReader<abi::SendWqe>& ring = qp.send.ring;
  const abi::SendWqe entry = ring.Copy(outcome.id).value;
  if (outcome.status == Status::kSuccess && outcome.length == 0 && !qp.IsDatagram())
    outcome.length = LengthOf(qp, outcome.id, entry);
  ring.RetireUpTo(outcome.id + 1);
  if (outcome.status == Status::kSuccess &&
      ((entry.flags | qp.forced_send_flags) & send_flag::kSignalled) == 0) {
    ring.PublishRetired();
    return;
  }
  outcome.opcode = CompletionOpcodeOf(entry.opcode);
  Complete(qp, *qp.send_cq, ring, entry.request_id, outcome, {qp.attributes.peer_qpn});
}

void CompletionWriter::CompleteOwnReceive(QueuePair& qp, const nic::Completion& outcome,
                                          Sender source) {
  WorkRingReader<abi::ReceiveWqe>& ring = qp.receive.ring;
  const uint64_t request_id = ring.Copy(outcome.id).value.request_id;
  ring.RetireUpTo(outcome.id + 1);
  Complete(qp, *qp.receive_cq, ring, request_id, outcome, source);
}

void CompletionWriter::CompleteNextSend(QueuePair& qp, Status status, uint32_t length) {
  CompleteSend(qp, {.id = qp.send.ring.retired(), .length = length, .status = status});
  if (status != Status::kSuccess) control_.FailQp(qp, std::nullopt);
}

void CompletionWriter::CompleteReceive(QueuePair& qp, const nic::Completion& outcome,
                                       Sender source) {
  if (qp.srq == nullptr) {
    CompleteOwnReceive(qp, outcome, source);
  } else {
    const uint64_t request_id = receives_.RetireSharedReceive(*qp.srq, outcome.id);
    Complete(qp, *qp.receive_cq, qp.srq->receive.ring, request_id, outcome, source);
  }
  doorbells_.NoteActivity(*qp.context);
  if (outcome.status != Status::kSuccess) control_.FailQp(qp, std::nullopt);
  SetAwaitsReceive(qp, false);
}

uint32_t CompletionWriter::FlushSends(QueuePair& qp, uint32_t most) {
  if (qp.lent) return 0;
  const auto has_next = [&] { return qp.send.ring.HasNext(); };
  return Flush(qp.send.ring, most, has_next, [&](uint32_t index) {
    CompleteSend(qp, {.id = index, .status = Status::kFlushed});
  });
}

uint32_t CompletionWriter::FlushReceives(QueuePair& qp, uint32_t most) {
  if (qp.lent) return 0;
  const auto has_next = [&] { return ProvideReceive(qp.receive); };
  return Flush(qp.receive.ring, most, has_next, [&](uint32_t index) {
    CompleteOwnReceive(
        qp, {.id = index, .status = Status::kFlushed, .opcode = CompletionOpcode::kReceive},
        {qp.attributes.peer_qpn});
  });
}

}  // namespace freeflow
