#include "backends/soft/wire_requester.h"

#include <array>
#include <cstring>

#include "backends/soft/requester.h"
#include "backends/soft/responder.h"

namespace freeflow::soft {
namespace {

constexpr size_t kBatchBytes = 4 * size_t{kWireSliceBytes};
// Less than the core lets one QP have under way, so that such a QP is always there for its turn.
constexpr uint32_t kContestedWindowBytes = 1 << 20;
// Below this, a copy costs less than one more piece for the stream.
constexpr uint32_t kShortestLoan = 4096;
// To send so little again costs about as much as a probe.
constexpr uint32_t kLongestUnprobed = 128;
// A QP's retry time may be microseconds, but TCP takes 200 ms to repair the loss of a last packet.
constexpr Duration kLeastSilence = std::chrono::seconds(1);

void AddPayload(Outbox& out, const Buffer* buffers, Slice slice) {
  engine::Cursor cursor{buffers, slice.offset};
  for (uint32_t left = slice.length; left != 0;) {
    const std::span<std::byte> piece = cursor.Peek(left);
    piece.size() < kShortestLoan ? out.Append(piece) : out.Borrow(piece);
    cursor.offset += piece.size();
    left -= piece.size();
  }
}

// False, with nothing written, if the request's memory has gone or is not ready.
bool WriteSlice(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice) {
  // Any other is tried again once it is the first.
  const bool is_first = qp.remote.next_send == 0 && qp.remote.unwritten == qp.remote.unanswered;
  Buffers buffers;
  if (!(is_first ? ResolveFirst(port, qp, slice, buffers)
                 : ResolveBuffers(port, qp, request, buffers.data()))) {
    return false;
  }
  const uint32_t payload_bytes = Fetches(request.opcode) ? 0 : slice.length;
  Channel& channel = qp.remote.wire->channel;
  channel.ReleaseAck();
  // Only a copy of our own shows that memory is lost.
  const bool copied =
      payload_bytes != 0 &&
      (qp.staged_send || std::any_of(buffers.begin(), buffers.begin() + request.sge_count,
                                     [](const Buffer& buffer) { return buffer.loss != nullptr; }));
  if (copied) {
    const LoneSlice staging(channel.out.Reserve(CostOf(slice)) + sizeof(Frame), slice);
    if (!StageSlice(staging.buffers(), buffers.data(), slice)) {
      if (is_first) OnNakOrTimeout(port, qp, Answer::kLostBuffer, 0);
      return false;
    }
  }
  channel.Put({.kind = Frame::Kind::kRequest,
               .code = Raw(request.opcode),
               .detail = static_cast<uint8_t>(request.flags & send_flag::kAll),
               .type = qp.type,
               .payload_bytes = payload_bytes,
               .to = qp.settings.peer_qpn,
               .from = qp.qpn,
               .psn = qp.settings.send_psn,
               .attempt = qp.remote.attempt,
               .sequence = qp.remote.unwritten++,
               .length = request.length,
               .offset = slice.offset,
               .immediate = request.immediate,
               .rkey = request.rkey,
               .remote_address = request.remote_address,
               .compare_or_add = IsAtomic(request.opcode) ? request.compare_or_add : 0,
               .swap = IsAtomic(request.opcode) ? request.swap : 0});
  if (copied) {
    channel.out.Keep(payload_bytes);
  } else if (payload_bytes != 0) {
    AddPayload(channel.out, buffers.data(), slice);
  }
  channel.charged += CostOf(slice);
  return true;
}

// A READ whose reply is lost with its stream is carried out again, so nothing else may pass it.
bool MustWait(const QueuePair& qp, const nic::SendRequest& request) {
  const WireEnd& end = qp.remote;
  return end.unwritten - end.unanswered >= (qp.staged_send ? 1 : end.half_window / 2) ||
         IsLanding(qp) || ChangesWindow(request.opcode) ||
         (end.reads_away != 0 && request.opcode != Opcode::kRead) ||
         end.atomics_away == kMaxAtomicsAway ||
         ((request.flags & send_flag::kFence) != 0 && end.next_offset == 0 &&
          end.reads_away + end.atomics_away != 0);
}

void WriteProbe(QueuePair& qp) {
  const nic::SendRequest& request = qp.sends[0];
  WireEnd& end = qp.remote;
  end.probe_out = true;
  end.wire->channel.Put({.kind = Frame::Kind::kProbe,
                         .code = Raw(request.opcode),
                         .type = qp.type,
                         .to = qp.settings.peer_qpn,
                         .from = qp.qpn,
                         .psn = qp.settings.send_psn,
                         .attempt = end.attempt,
                         .sequence = end.unanswered,
                         .length = request.length,
                         .offset = NextSlice(request, qp.sent_bytes, kWireSliceBytes).offset});
  end.wire->channel.charged += CostOf({});
}

void OnRefusal(PortState& port, QueuePair& qp, Answer answer, uint8_t rnr_timer) {
  WireEnd& end = qp.remote;
  OnNakOrTimeout(port, qp, answer, rnr_timer);
  GoBack(qp);
  end.half_window = 2;
  end.refusals += end.refusals != UINT8_MAX;
  end.must_probe = true;
  end.waiting_since = kNever;
}

// True if the QP wants another turn.
bool WriteTurn(PortState& port, QueuePair& qp) {
  WireEnd& end = qp.remote;
  if (qp.state != QpState::kReadyToSend || qp.retry_at != kNever) return false;
  if (end.must_probe && !end.probe_out && !qp.sends.empty()) {
    end.must_probe = !Fetches(qp.sends[0].opcode) && qp.sends[0].length > kLongestUnprobed;
    if (end.must_probe) WriteProbe(qp);
  }
  if (end.must_probe) return false;
  const Channel& channel = end.wire->channel;
  for (const uint32_t start = channel.charged; end.next_send < qp.sends.size();) {
    if (channel.charged - start >= kWireSliceBytes || !channel.out.can_borrow()) return true;
    const nic::SendRequest& request = qp.sends[end.next_send];
    if (MustWait(qp, request)) break;
    const Slice slice = NextSlice(request, end.next_offset, kWireSliceBytes);
    if (!WriteSlice(port, qp, request, slice)) break;
    end.reads_away += request.opcode == Opcode::kRead;
    end.atomics_away += IsAtomic(request.opcode);
    end.next_offset += slice.length;
    if (end.next_offset != PartOf(request).length) continue;
    end.next_offset = 0;
    ++end.next_send;
  }
  return false;
}

void OnSliceAcked(PortState& port, QueuePair& qp) {
  const uint32_t sends = qp.sends.size();
  Advance(port, qp, NextSlice(qp.sends[0], qp.sent_bytes, kWireSliceBytes));
  qp.remote.next_send -= sends - qp.sends.size();
  ++qp.remote.unanswered;
  qp.remote.half_window += qp.remote.half_window < UINT32_MAX / 2;
  qp.remote.refusals = 0;
}

bool TakeFetched(PortState& port, QueuePair& qp, const Frame& reply, std::byte* payload) {
  const nic::SendRequest& request = qp.sends[0];
  const Slice slice = NextSlice(request, qp.sent_bytes, kWireSliceBytes);
  if (reply.payload_bytes != slice.length) return false;
  --(IsAtomic(request.opcode) ? qp.remote.atomics_away : qp.remote.reads_away);
  Buffers buffers;
  if (!ResolveFirst(port, qp, slice, buffers)) return true;
  if (slice.length == 0 ||
      CopySlice(qp, buffers.data(), LoneSlice(payload, slice).buffers(), slice)) {
    OnSliceAcked(port, qp);
  } else {
    OnNakOrTimeout(port, qp, Answer::kLostBuffer, 0);
  }
  return true;
}

Time GiveUpTime(const QueuePair& qp) {
  const nic::QpSettings& settings = qp.settings;
  const bool reliable = qp.type == QpType::kRc;
  if (qp.remote.waiting_since == kNever || (reliable && settings.timeout == 0)) return kNever;
  const Duration retry_time =
      reliable ? AckTimeout(settings.timeout) * (settings.retry_count + 1) : Duration{};
  return std::max(qp.remote.waiting_since, qp.remote.wire->last_heard) +
         std::max(retry_time, kLeastSilence);
}

void GiveUp(PortState& port, QueuePair& qp) {
  if (qp.type == QpType::kRc) {
    FailFirst(port, qp, Status::kRetryExceeded);
  } else {
    while (!qp.sends.empty() && !ChangesWindow(qp.sends[0].opcode))
      OnNakOrTimeout(port, qp, Answer::kSilence, 0);
    qp.remote.unanswered = qp.remote.unwritten;
  }
  GoBack(qp);
  qp.remote.waiting_since = kNever;
}

}  // namespace

void OfferToWire(PortState& port, QueuePair& qp) {
  WireEnd& end = qp.remote;
  if (end.waiting_since == kNever) end.waiting_since = port.now;
  port.next_silence_check = std::min(port.next_silence_check, port.now + kLeastSilence);
  if (end.next_send == qp.sends.size()) return;
  if (!std::exchange(end.ready, true)) end.wire->ready.Push(qp.qpn, qp.settings);
  Activate(port, *end.wire);
}

bool CanWriteRequests(const Wire& wire) {
  return !wire.ready.empty() &&
         wire.channel.charged - wire.channel.settled_by_peer <
             (wire.ready.is_contested() ? kContestedWindowBytes : kWindowBytes);
}

void WriteRequests(PortState& port, Wire& wire) {
  Channel& channel = wire.channel;
  const uint32_t start = channel.charged;
  while (CanWriteRequests(wire) && channel.charged - start < kBatchBytes &&
         channel.out.can_borrow()) {
    QueuePair& qp = *port.FindQp(wire.ready.Next());
    const uint32_t before = channel.charged;
    qp.remote.ready = WriteTurn(port, qp);
    wire.ready.EndTurn(channel.charged - before, qp.remote.ready);
  }
  if (channel.charged != start) channel.ack_delay.OnRequestOut(port.now);
}

bool OnReply(PortState& port, QueuePair& qp, const Frame& reply, std::byte* payload) {
  WireEnd& end = qp.remote;
  if (reply.psn != qp.settings.send_psn || reply.attempt != end.attempt) return true;
  if (reply.sequence - end.unanswered >= end.unwritten - end.unanswered) return false;
  const auto answer = static_cast<Answer>(reply.code);
  if (answer != Answer::kDone) {
    if (answer > Answer::kOperationError || reply.sequence != end.unanswered ||
        (qp.type != QpType::kRc && answer != Answer::kBusy))
      return false;
    OnRefusal(port, qp, answer, reply.detail);
    return true;
  }
  for (; end.unanswered != reply.sequence; OnSliceAcked(port, qp)) {
    if (Fetches(qp.sends[0].opcode)) return false;
  }
  if (!Fetches(qp.sends[0].opcode)) {
    OnSliceAcked(port, qp);
  } else if (!TakeFetched(port, qp, reply, payload)) {
    return false;
  }
  if (qp.sends.empty()) end.waiting_since = kNever;
  if (end.next_send < qp.sends.size()) port.MakeRunnable(qp);
  return true;
}

bool OnProbeReply(PortState& port, QueuePair& qp, const Frame& reply) {
  WireEnd& end = qp.remote;
  if (reply.psn != qp.settings.send_psn || reply.attempt != end.attempt) return true;
  const auto answer = static_cast<Answer>(reply.code);
  if (!end.probe_out || answer > Answer::kBusy ||
      (qp.type != QpType::kRc && answer != Answer::kBusy && answer != Answer::kDone)) {
    return false;
  }
  end.must_probe = end.probe_out = false;
  answer == Answer::kDone ? port.MakeRunnable(qp) : OnRefusal(port, qp, answer, reply.detail);
  return true;
}

void GoBack(QueuePair& qp) {
  WireEnd& end = qp.remote;
  end.probe_out = false;
  ++end.attempt;
  end.unwritten = end.unanswered;
  end.next_send = end.reads_away = end.atomics_away = 0;
  end.next_offset = qp.sent_bytes;
}

void CheckSilentWires(PortState& port) {
  port.next_silence_check = kNever;
  for (const auto& [peer, wire] : port.wires) {
    Time next = wire.last_heard + kLeastSilence;
    if (next <= port.now) {
      next = kNever;
      for (const PhysicalQpn qpn : wire.members) {
        QueuePair& qp = *port.FindQp(qpn);
        if (qp.state != QpState::kReadyToSend || qp.sends.empty()) continue;
        if (GiveUpTime(qp) <= port.now) GiveUp(port, qp);
        next = std::min(next, GiveUpTime(qp));
      }
    }
    port.next_silence_check = std::min(port.next_silence_check, next);
  }
}

}  // namespace freeflow::soft
