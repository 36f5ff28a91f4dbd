#include "backends/sim/responder.h"

#include <algorithm>
#include <cstring>

#include "backends/emulated/semantics.h"
#include "backends/sim/memory.h"
#include "backends/sim/requester.h"
#include "backends/sim/transmitter.h"

namespace freeflow::roce {
namespace {

// Stands for "no receive yet" among the results of a request.
constexpr Status kNotReady = Status::kRnrRetryExceeded;

void CompleteReceive(NicState& nic, QueuePair& qp, nic::Completion completion) {
  completion.tag = qp.creation.tag;
  completion.id = qp.responder.receives[0].id;
  nic.Complete(completion);
  qp.responder.receives.Pop();
}

bool HasReceive(QueuePair& qp) {
  if (qp.responder.receives.empty() && qp.srq != nullptr && !qp.srq->receives.empty()) {
    qp.responder.receives.Push(qp.srq->receives[0]);
    qp.srq->receives.Pop();
  }
  return !qp.responder.receives.empty();
}

bool IsLast(const Packet& packet) { return packet.offset + packet.length == packet.request.length; }

// The QP tells its peer `answer`, and then fails.
Status BlameReceive(QueuePair& qp, Status status, Status answer) {
  qp.responder.receive_failure = status;
  return answer;
}

Status TakeSend(NicState& nic, QueuePair& qp, const Packet& packet) {
  const nic::SendRequest& request = packet.request;
  if (!HasReceive(qp)) return kNotReady;
  const nic::ReceiveRequest& receive = qp.responder.receives[0];
  uint64_t room = 0;
  for (const nic::Sge& sge : std::span(receive.sges, receive.sge_count)) room += sge.length;
  if (room < request.length)
    return BlameReceive(qp, qp.IsReliable() ? Status::kLocalLength : Status::kSuccess,
                        Status::kRemoteInvalidRequest);
  if (request.opcode == Opcode::kSendWithInvalidate &&
      !nic.keys.CanInvalidate(qp.creation.pd, qp.qpn, request.rkey))
    return BlameReceive(qp, Status::kRemoteInvalidRequest, Status::kRemoteInvalidRequest);
  if (!Scatter(nic, qp.srq == nullptr ? qp.creation.pd : qp.srq->pd, receive.sges, packet))
    return BlameReceive(qp, Status::kLocalProtection, Status::kRemoteOperation);
  if (IsLast(packet)) CompleteReceive(nic, qp, emulated::EndMessage(nic.keys, request));
  return Status::kSuccess;
}

// Finds all that the request names.
Status Reach(NicState& nic, const QueuePair& qp, const nic::SendRequest& request,
             emulated::Buffer& memory) {
  const uint32_t right = IsAtomic(request.opcode)          ? access_flag::kRemoteAtomic
                         : request.opcode == Opcode::kRead ? access_flag::kRemoteRead
                                                           : access_flag::kRemoteWrite;
  if ((qp.settings.access & right) == 0 ||
      (Fetches(request.opcode) && qp.settings.max_incoming_reads == 0))
    return Status::kRemoteInvalidRequest;
  if (request.length == 0) return Status::kSuccess;
  memory = nic.keys.ResolveRemote(qp.creation.pd, qp.qpn, request, right);
  if (memory.data == nullptr) return Status::kRemoteAccess;
  const bool aligned = !(IsAtomic(request.opcode) || request.opcode == Opcode::kAtomicWrite) ||
                       reinterpret_cast<uintptr_t>(memory.data) % kAtomicBytes == 0;
  return aligned ? Status::kSuccess : Status::kRemoteInvalidRequest;
}

emulated::Buffer PartFor(const Packet& packet, const emulated::Buffer& memory) {
  if (memory.data == nullptr) return memory;  // an empty message names none
  return {memory.data + packet.offset, packet.length, memory.loss};
}

Status TakeWrite(NicState& nic, QueuePair& qp, const Packet& packet) {
  const nic::SendRequest& request = packet.request;
  emulated::Buffer memory{};
  if (const Status status = Reach(nic, qp, request, memory); status != Status::kSuccess)
    return status;
  const bool completes = HasImmediate(request.opcode) && IsLast(packet);
  if (completes && !HasReceive(qp)) return kNotReady;
  if (!Store(nic, packet, 0, PartFor(packet, memory), request.remote_address + packet.offset))
    return Status::kRemoteAccess;
  if (completes) CompleteReceive(nic, qp, emulated::EndMessage(nic.keys, request));
  return Status::kSuccess;
}

Status TakeFetch(NicState& nic, QueuePair& qp, const Packet& packet) {
  const nic::SendRequest& request = packet.request;
  emulated::Buffer memory{};
  if (const Status status = Reach(nic, qp, request, memory); status != Status::kSuccess)
    return status;
  Response& response = qp.responder.responses.emplace_back(request, packet.psn, packet.offset);
  if (!IsAtomic(request.opcode)) return Status::kSuccess;
  if (nic.settings.carries_bytes) {
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): an atomic is never empty
    std::memcpy(&response.value, memory.data, kAtomicBytes);
    const uint64_t next = request.opcode == Opcode::kFetchAndAdd
                              ? response.value + request.compare_or_add
                          : response.value == request.compare_or_add ? request.swap
                                                                     : response.value;
    std::memcpy(memory.data, &next, kAtomicBytes);
  }
  std::vector<Response>& atomics = qp.responder.atomics;
  if (atomics.size() == kMaxFetches) atomics.erase(atomics.begin());
  atomics.push_back(response);
  return Status::kSuccess;
}

Status Take(NicState& nic, QueuePair& qp, const Packet& packet) {
  if (IsSend(packet.request.opcode)) return TakeSend(nic, qp, packet);
  return Fetches(packet.request.opcode) ? TakeFetch(nic, qp, packet) : TakeWrite(nic, qp, packet);
}

Packet& MakeAnswer(NicState& nic, const QueuePair& qp, Packet::Kind kind) {
  Packet& packet = nic.network.packets.Take(qp.header);
  packet.kind = kind;
  packet.psn = qp.responder.expected_psn;
  packet.rnr_timer = qp.settings.min_rnr_timer;
  packet.wire_bytes = nic.ControlBytes(0);
  return packet;
}

void Answer(NicState& nic, QueuePair& qp, Packet::Kind kind) {
  if (kind == Packet::Kind::kAck && nic.echoes_packets) {
    qp.responder.owes_ack = true;
  } else {
    SendControl(nic, qp, MakeAnswer(nic, qp, kind));
  }
}

void FailResponder(NicState& nic, QueuePair& qp, Status answer) {
  if (qp.responder.receive_failure == Status::kSuccess) {
    nic.failures.emplace_back(qp.creation.tag, answer == Status::kRemoteAccess
                                                   ? AsyncEvent::kQpAccessError
                                                   : AsyncEvent::kQpRequestError);
    nic.hooks.wake();
  } else {
    CompleteReceive(nic, qp,
                    {.status = qp.responder.receive_failure, .opcode = CompletionOpcode::kReceive});
  }
  Fail(nic, qp);
}

// A message that has lost a packet, or is refused, is dropped up to the start of the next.
void OnUnreliable(NicState& nic, QueuePair& qp, const Packet& packet) {
  Responder& self = qp.responder;
  self.skipping = packet.offset != 0 && (self.skipping || packet.psn != self.expected_psn);
  self.expected_psn = packet.psn + 1;
  if (self.skipping) return;
  const Status status = Take(nic, qp, packet);
  self.skipping = status != Status::kSuccess;
  if (self.receive_failure != Status::kSuccess) FailResponder(nic, qp, status);
}

void OnDuplicate(NicState& nic, QueuePair& qp, const Packet& packet) {
  Responder& self = qp.responder;
  if (!Fetches(packet.request.opcode)) {
    if (packet.wants_ack) Answer(nic, qp, Packet::Kind::kAck);
    return;
  }
  // Otherwise the request was only late, or its copy was.
  const bool is_one_packet = packet.cause == Packet::Cause::kMissingResponse;
  if (!is_one_packet && packet.cause != Packet::Cause::kGoingBack) return;
  qp.throttle->OnLoss(congestion::Loss::kGap);
  // A requester that has gone back will ask again for all that follows too.
  const uint64_t first_psn = packet.psn - packet.offset / nic.settings.mtu;
  if (!is_one_packet)
    std::erase_if(self.responses, [&](const Response& owed) { return owed.psn >= first_psn; });
  const auto place = is_one_packet ? self.responses.begin() : self.responses.end();
  if (packet.request.opcode == Opcode::kRead) {
    self.responses.insert(
        place, {packet.request, packet.psn, packet.offset, 0, Status::kSuccess, is_one_packet});
  } else if (const auto done = std::ranges::find(self.atomics, packet.psn, &Response::psn);
             done != self.atomics.end()) {
    self.responses.insert(place, *done);
  }
}

void OnExpected(NicState& nic, QueuePair& qp, const Packet& packet) {
  Responder& self = qp.responder;
  const Status status = Take(nic, qp, packet);
  self.skipping = status != Status::kSuccess;
  if (status == kNotReady) return Answer(nic, qp, Packet::Kind::kRnrNak);
  if (status != Status::kSuccess) {
    self.refusing = true;
    self.responses.push_back({.psn = packet.psn, .refusal = status});
  } else if (Fetches(packet.request.opcode)) {
    self.expected_psn += PacketsFor(packet.request.length, nic.settings.mtu);
  } else {
    ++self.expected_psn;
    if (packet.wants_ack) Answer(nic, qp, Packet::Kind::kAck);
  }
}

void HoldRequest(NicState& nic, QueuePair& qp, const Packet& packet) {
  Responder& self = qp.responder;
  if (!self.early_requests) {
    self.early_requests = std::make_unique<ReorderBuffer>(
        nic.network, qp.round_trip, self.expected_psn, [&nic, &qp](uint64_t first, uint64_t end) {
          if (!qp.IsConnected()) return;
          Packet& nak = MakeAnswer(nic, qp, Packet::Kind::kSelectiveNak);
          nak.offset = static_cast<uint32_t>(first - nak.psn);
          nak.length = static_cast<uint32_t>(end - first);
          SendControl(nic, qp, nak);
        });
  }
  const uint32_t psns = Fetches(packet.request.opcode)
                            ? PacketsFor(packet.request.length - packet.offset, nic.settings.mtu)
                            : 1;
  self.early_requests->Hold(packet, packet.psn + psns);
}

void TakeHeldRequests(NicState& nic, QueuePair& qp) {
  Responder& self = qp.responder;
  while (!self.skipping) {
    const std::optional<Packet> next = self.early_requests->TakeExpected();
    if (!next) return;
    OnExpected(nic, qp, *next);
  }
  self.early_requests.reset();  // after an RNR NAK, the requester goes back
}

Status FillResponse(NicState& nic, const QueuePair& qp, const Response& response, Packet& packet) {
  if (response.refusal != Status::kSuccess) return response.refusal;
  packet.offset = response.offset;
  packet.length = std::min(response.request.length - response.offset, nic.settings.mtu);
  if (IsAtomic(response.request.opcode)) {
    const auto bytes = std::as_bytes(std::span(&response.value, 1));
    packet.payload.assign(bytes.begin(), bytes.end());
    return Status::kSuccess;
  }
  emulated::Buffer memory{};
  const Status status = Reach(nic, qp, response.request, memory);
  if (status != Status::kSuccess) return status;
  return Load(nic, packet, 0, PartFor(packet, memory)) ? status : Status::kRemoteAccess;
}

}  // namespace

void OnRequest(NicState& nic, QueuePair& qp, const Packet& packet) {
  Responder& self = qp.responder;
  if (!qp.IsReliable()) return OnUnreliable(nic, qp, packet);
  if (self.refusing) return;
  if (packet.psn == self.expected_psn) {
    OnExpected(nic, qp, packet);
    if (self.early_requests) TakeHeldRequests(nic, qp);
  } else if (packet.psn < self.expected_psn) {
    OnDuplicate(nic, qp, packet);
  } else if (nic.settings.selective_repeat) {
    if (!self.skipping) HoldRequest(nic, qp, packet);
  } else if (!std::exchange(self.skipping, true)) {
    Answer(nic, qp, Packet::Kind::kSequenceNak);
  }
  if (!self.responses.empty()) Offer(nic, qp);
}

Packet& MakeResponse(NicState& nic, QueuePair& qp) {
  std::vector<Response>& responses = qp.responder.responses;
  Response& response = responses.front();
  Packet& packet = nic.network.packets.Take(qp.header);
  packet.psn = response.psn++;
  packet.refusal = FillResponse(nic, qp, response, packet);
  if (packet.refusal != Status::kSuccess) {
    packet.kind = Packet::Kind::kRefusal;
    packet.wire_bytes = nic.ControlBytes(0);
    FailResponder(nic, qp, packet.refusal);
    return packet;
  }
  response.offset += packet.length;
  const bool last = response.offset == response.request.length;
  packet.kind = Packet::Kind::kResponse;
  packet.request = response.request;
  const Framing& framing = nic.settings.framing;
  const bool has_aeth = framing.has_extended_headers && (packet.offset == 0 || last);
  packet.wire_bytes = framing.packet_bytes + (has_aeth ? kAckHeaderBytes : 0) + packet.length;
  if (last || response.is_one_packet) responses.erase(responses.begin());
  return packet;
}

void FlushReceives(NicState& nic, QueuePair& qp) {
  while (!qp.responder.receives.empty())
    CompleteReceive(nic, qp, {.status = Status::kFlushed, .opcode = CompletionOpcode::kReceive});
}

}  // namespace freeflow::roce
