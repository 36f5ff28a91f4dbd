#include "backends/soft/wire_responder.h"

#include <cstring>

#include "backends/soft/responder.h"

namespace freeflow::soft {
namespace {

bool IsWellFormed(const Frame& frame) {
  const auto opcode = static_cast<Opcode>(frame.code);
  const bool one_word = IsAtomic(opcode) || opcode == Opcode::kAtomicWrite;
  return IsAmong(opcode, OpcodesOf(frame.type)) && !ChangesWindow(opcode) &&
         frame.offset % kWireSliceBytes == 0 && frame.offset < std::max(frame.length, 1U) &&
         frame.length <= kMaxMessageBytes && (!one_word || frame.length == kAtomicBytes) &&
         frame.payload_bytes ==
             (Fetches(opcode) ? 0 : WireSliceAt(frame.length, frame.offset).length);
}

// `data` is the request's payload, or room for the reply's.
Answer CarryOut(PortState& port, QueuePair& qp, const Frame& frame, std::byte* data) {
  const nic::SendRequest request{.id = frame.sequence,
                                 .opcode = static_cast<Opcode>(frame.code),
                                 .flags = frame.detail,
                                 .length = frame.length,
                                 .immediate = frame.immediate,
                                 .rkey = frame.rkey,
                                 .remote_address = frame.remote_address,
                                 .compare_or_add = frame.compare_or_add,
                                 .swap = frame.swap};
  const Slice slice = WireSliceAt(frame.length, frame.offset);
  const auto respond = request.opcode == Opcode::kRead ? StageRead : Respond;
  return respond(port, qp, request, slice, LoneSlice(data, slice).buffers());
}

void SaveAtomic(WireEnd& end, uint32_t sequence, const std::byte* result) {
  if (end.atomics.size() == kMaxAtomicsAway) end.atomics.erase(end.atomics.begin());
  std::memcpy(&end.atomics.emplace_back(sequence).value, result, kAtomicBytes);
}

Answer RepeatAtomic(const WireEnd& end, uint32_t sequence, std::byte* result) {
  const auto saved = std::ranges::find(end.atomics, sequence, &WireEnd::SavedAtomic::sequence);
  if (saved == end.atomics.end()) return Answer::kInvalidRequest;
  std::memcpy(result, &saved->value, kAtomicBytes);
  return Answer::kDone;
}

Answer NoteBusy(WireEnd& end, const Frame& frame) {
  end.expected = frame.sequence;
  end.busy_attempt = frame.attempt;
  return Answer::kBusy;
}

Answer Serve(PortState& port, QueuePair& qp, const Frame& frame, std::byte* data) {
  WireEnd& end = qp.remote;
  const auto opcode = static_cast<Opcode>(frame.code);
  const auto ahead = static_cast<int32_t>(frame.sequence - end.expected);
  // A UC responder takes whatever comes, but nothing may pass a slice that the requester repeats.
  if (ahead > 0 && end.busy_attempt == frame.attempt) return Answer::kBusy;
  if (ahead < 0) {
    if (opcode == Opcode::kRead) return CarryOut(port, qp, frame, data);
    return IsAtomic(opcode) ? RepeatAtomic(end, frame.sequence, data) : Answer::kDone;
  }
  if (ahead > 0 && qp.type == QpType::kRc) return Answer::kSilence;
  if (end.fatal) return *end.fatal;
  if (IsInFlight(qp.staged_response)) return NoteBusy(end, frame);
  const Answer answer = CarryOut(port, qp, frame, data);
  if (answer == Answer::kBusy) return NoteBusy(end, frame);
  if (answer >= Answer::kInvalidRequest && qp.state == QpState::kError) end.fatal = answer;
  if (answer == Answer::kDone || qp.type == QpType::kUc) end.expected = frame.sequence + 1;
  if (answer == Answer::kDone && IsAtomic(opcode)) SaveAtomic(end, frame.sequence, data);
  return answer;
}

// A QP that a request has failed goes on answering, since its replies may be lost with a stream.
QueuePair* ResponderFor(PortState& port, const Wire& wire, const Frame& frame) {
  QueuePair* qp = FindResponder(port, frame.to, {wire.peer, frame.from, frame.psn, frame.type});
  if (qp != nullptr) return qp;
  qp = port.FindQp(frame.to);
  const bool answers = qp != nullptr && qp->remote.fatal && qp->remote.wire == &wire &&
                       qp->settings.peer_qpn == frame.from && qp->settings.receive_psn == frame.psn;
  return answers ? qp : nullptr;
}

void QueueAck(const PortState& port, Channel& channel, const Frame& reply) {
  const std::optional<Frame>& ack = channel.ack;
  if (ack && (ack->to != reply.to || ack->from != reply.from || ack->psn != reply.psn ||
              ack->attempt != reply.attempt)) {
    channel.ReleaseAck();
  }
  channel.ack = reply;
  channel.ack_due = channel.ack_delay.OnRequestIn(port.now);
  channel.ack_held = channel.ack_due > port.now;
}

}  // namespace

bool OnProbe(PortState& port, Wire& wire, const Frame& frame) {
  const auto opcode = static_cast<Opcode>(frame.code);
  if (frame.payload_bytes != 0 || !IsAmong(opcode, OpcodesOf(frame.type)) ||
      frame.offset >= frame.length)
    return false;
  QueuePair* qp = ResponderFor(port, wire, frame);
  Answer answer = qp == nullptr ? Answer::kSilence : Answer::kDone;
  if (qp != nullptr && !qp->remote.fatal && frame.sequence == qp->remote.expected) {
    const Slice slice = WireSliceAt(frame.length, frame.offset);
    const bool needs_receive =
        IsSend(opcode) || (ConsumesReceive(opcode) && slice.offset + slice.length == frame.length);
    if (IsInFlight(qp->staged_response)) {
      answer = Answer::kBusy;
    } else if (frame.type == QpType::kRc && needs_receive && !ClaimReceive(port, *qp)) {
      answer = Answer::kNoReceive;
    }
  }
  if (frame.type == QpType::kUc && answer != Answer::kBusy) answer = Answer::kDone;
  wire.channel.settled += CostOf({});
  wire.channel.Put({.kind = Frame::Kind::kProbeReply,
                    .code = Raw(answer),
                    .detail = qp == nullptr ? uint8_t{0} : qp->settings.min_rnr_timer,
                    .to = frame.from,
                    .from = frame.to,
                    .psn = frame.psn,
                    .attempt = frame.attempt});
  return true;
}

bool OnRequest(PortState& port, Wire& wire, const Frame& frame, std::byte* payload) {
  if (!IsWellFormed(frame)) return false;
  Channel& channel = wire.channel;
  const Slice slice = WireSliceAt(frame.length, frame.offset);
  const bool fetches = Fetches(static_cast<Opcode>(frame.code));
  if (fetches) {
    channel.ReleaseAck();
    payload = channel.out.Reserve(CostOf(slice)) + sizeof(Frame);
  }
  QueuePair* qp = ResponderFor(port, wire, frame);
  Answer answer = qp == nullptr ? Answer::kSilence : Serve(port, *qp, frame, payload);
  if (frame.type == QpType::kUc && answer != Answer::kBusy) answer = Answer::kDone;
  channel.settled += CostOf(slice);

  const Frame reply{.kind = Frame::Kind::kReply,
                    .code = Raw(answer),
                    .detail = qp == nullptr ? uint8_t{0} : qp->settings.min_rnr_timer,
                    .payload_bytes = fetches && answer == Answer::kDone ? slice.length : 0,
                    .to = frame.from,
                    .from = frame.to,
                    .psn = frame.psn,
                    .attempt = frame.attempt,
                    .sequence = frame.sequence};
  if (answer == Answer::kDone && !fetches) {
    QueueAck(port, channel, reply);
  } else {
    channel.Put(reply);
    channel.out.Keep(reply.payload_bytes);
  }
  return true;
}

}  // namespace freeflow::soft
