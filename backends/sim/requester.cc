#include "backends/sim/requester.h"

#include <algorithm>

#include "backends/sim/memory.h"
#include "backends/sim/responder.h"
#include "backends/sim/transmitter.h"

namespace freeflow::roce {
namespace {

// A message's last packet asks for an ACK, and so does one in this many.
constexpr uint64_t kPacketsPerAck = 16;

void FinishFirst(NicState& nic, QueuePair& qp, Status status) {
  Requester& self = qp.requester;
  const Send& send = self.sends[0];
  if (status != Status::kSuccess || (send.flags & send_flag::kSignalled) != 0) {
    nic.Complete({.tag = qp.creation.tag,
                  .id = send.id,
                  .length = send.length,
                  .status = status,
                  .opcode = CompletionOpcodeOf(send.opcode)});
  }
  if (self.next == 0) {
    self.failure = Status::kSuccess;
  } else {
    --self.next;
    self.fetches -= Fetches(send.opcode);
  }
  self.sends.Pop();
}

void FailFirst(NicState& nic, QueuePair& qp, Status status) {
  FinishFirst(nic, qp, status);
  Fail(nic, qp);
}

// From now on, if answers are due.
void RestartTimer(NicState& nic, QueuePair& qp) {
  Requester& self = qp.requester;
  const bool runs = self.done_psn < self.asked_psn && qp.settings.timeout != 0;
  // Up to 1/64 late, as a real NIC's coarse timer is. Otherwise QPs that have lost packets together
  // would collide again at each retry.
  const Picos timeout = AckTimeout(qp.settings.timeout);
  const Picos lateness = timeout / 65536 * (Mix(qp.header.entropy, self.retries) % 1024);
  self.deadline = runs ? nic.now() + timeout + lateness : kNoTime;
  nic.timeout.Set(self.deadline);
}

void Advance(NicState& nic, QueuePair& qp, uint64_t done_psn) {
  Requester& self = qp.requester;
  if (done_psn <= self.done_psn) return;
  self.done_psn = done_psn;
  self.next_psn = std::max(self.next_psn, done_psn);
  self.refetching = false;
  self.retries = self.rnr_retries = 0;
  RestartTimer(nic, qp);
}

// The packet is the next of the first send's response. False if that send has failed.
bool Place(NicState& nic, QueuePair& qp, const Packet& packet) {
  if (!Scatter(nic, qp.creation.pd, qp.requester.sends[0].sges, packet)) {
    FailFirst(nic, qp, Status::kLocalProtection);
    return false;
  }
  Advance(nic, qp, packet.psn + 1);
  return true;
}

bool PlaceHeldResponses(NicState& nic, QueuePair& qp) {
  Requester& self = qp.requester;
  while (self.early_responses && self.done_psn < self.sends[0].end_psn) {
    const std::optional<Packet> next = self.early_responses->TakeExpected();
    if (!next) break;
    if (!Place(nic, qp, *next)) return false;
  }
  return true;
}

void Retire(NicState& nic, QueuePair& qp) {
  Requester& self = qp.requester;
  while (!self.sends.empty()) {
    const Send& send = self.sends[0];
    if (ChangesWindow(send.opcode) && !nic.keys.ChangeWindow(qp.qpn, send))
      return FailFirst(nic, qp, Status::kWindowBind);
    if (!Fetches(send.opcode)) {
      Advance(nic, qp, std::min(self.acked_psn, send.end_psn));
    } else if (!PlaceHeldResponses(nic, qp)) {
      return;
    }
    if (self.done_psn < send.end_psn) break;
    FinishFirst(nic, qp, Status::kSuccess);
  }
  if (self.next == 0 && self.failure != Status::kSuccess) FailFirst(nic, qp, self.failure);
}

// `psn` has been sent, and is not done.
void GoBackTo(NicState& nic, QueuePair& qp, uint64_t psn) {
  Requester& self = qp.requester;
  self.next = self.fetches = 0;
  for (; self.sends[self.next].end_psn <= psn; ++self.next)
    self.fetches += Fetches(self.sends[self.next].opcode);
  self.next_psn = psn;
  self.repairs.clear();
  self.failure = Status::kSuccess;
  self.asked_psn = std::min(self.asked_psn, psn);
  RestartTimer(nic, qp);
}

uint32_t ExtendedHeaderBytesOf(const Send& send, bool first, bool last) {
  if (IsAtomic(send.opcode)) return kAtomicHeaderBytes;
  const bool names_memory = send.opcode == Opcode::kRead || (first && !IsSend(send.opcode));
  const bool has_word = HasImmediate(send.opcode) || send.opcode == Opcode::kSendWithInvalidate;
  return (names_memory ? kRdmaHeaderBytes : 0) + (last && has_word ? kImmediateBytes : 0);
}

// Null if its memory has gone.
Packet* PacketOf(NicState& nic, QueuePair& qp, const Send& send, uint64_t psn) {
  const Settings& settings = nic.settings;
  const bool fetches = Fetches(send.opcode);
  Packet& packet = nic.network.packets.Take(qp.header);
  packet.request = send;
  packet.psn = psn;
  packet.offset = static_cast<uint32_t>(psn - send.first_psn) * settings.mtu;
  packet.length = fetches ? 0 : std::min(send.length - packet.offset, settings.mtu);
  if (!Gather(nic, qp.creation.pd, send, packet)) {
    nic.network.packets.Return(packet);
    return nullptr;
  }
  const bool last = fetches || psn + 1 == send.end_psn;
  packet.wire_bytes = settings.framing.packet_bytes + packet.length;
  if (settings.framing.has_extended_headers)
    packet.wire_bytes += ExtendedHeaderBytesOf(send, packet.offset == 0, last);
  packet.wants_ack = last || (psn + 1 - send.first_psn) % kPacketsPerAck == 0;
  nic.network.counters.resent_packets += psn < qp.requester.fresh_psn;
  return &packet;
}

// Null if none is still needed. If the memory has gone, the timeout finds that out.
Packet* MakeRepair(NicState& nic, QueuePair& qp) {
  Requester& self = qp.requester;
  for (uint32_t place = 0; !self.repairs.empty(); place = 0) {
    const Repair repair = self.repairs.front();
    if (++self.repairs.front().psn == repair.end_psn) self.repairs.erase(self.repairs.begin());
    if (repair.psn < self.done_psn || repair.psn >= self.next_psn) continue;
    while (self.sends[place].end_psn <= repair.psn) ++place;
    const Send& send = self.sends[place];
    const bool is_needed = repair.cause == Packet::Cause::kMissingResponse
                               ? Fetches(send.opcode)
                               : repair.psn >= self.acked_psn &&
                                     (!Fetches(send.opcode) || repair.psn == send.first_psn);
    if (Packet* packet = is_needed ? PacketOf(nic, qp, send, repair.psn) : nullptr) {
      packet->cause = repair.cause;
      return packet;
    }
  }
  return nullptr;
}

void HoldResponse(NicState& nic, QueuePair& qp, const Packet& packet) {
  Requester& self = qp.requester;
  if (!self.early_responses) {
    self.early_responses = std::make_unique<ReorderBuffer>(
        nic.network, qp.round_trip, self.done_psn, [&nic, &qp](uint64_t first, uint64_t end) {
          qp.requester.repairs.push_back({first, end, Packet::Cause::kMissingResponse});
          Offer(nic, qp);
        });
  }
  self.early_responses->Hold(packet, packet.psn + 1);
}

void OnResponse(NicState& nic, QueuePair& qp, const Packet& packet) {
  Requester& self = qp.requester;
  if (packet.psn == self.done_psn) {
    if (Fetches(self.sends[0].opcode)) Place(nic, qp, packet);
  } else if (nic.settings.selective_repeat) {
    HoldResponse(nic, qp, packet);
  } else if (!std::exchange(self.refetching, true)) {
    GoBackTo(nic, qp, self.done_psn);
  }
}

void OnNak(NicState& nic, QueuePair& qp, const Packet& packet) {
  Requester& self = qp.requester;
  // It has gone further back already.
  if (packet.psn > self.next_psn) return;
  if (packet.kind == Packet::Kind::kSequenceNak) qp.throttle->OnLoss(congestion::Loss::kGap);
  GoBackTo(nic, qp, packet.psn);
  self.failure = packet.refusal;
  if (packet.kind != Packet::Kind::kRnrNak) return;
  self.resume_at = nic.now() + RnrDelay(packet.rnr_timer);
  if (qp.settings.rnr_retry != kEndlessRnrRetry && self.rnr_retries++ >= qp.settings.rnr_retry)
    self.failure = Status::kRnrRetryExceeded;
}

}  // namespace

void StartRequester(NicState& nic, QueuePair& qp) {
  Requester& self = qp.requester;
  self.posted_psn = self.done_psn = self.acked_psn = self.asked_psn = self.fresh_psn =
      self.next_psn = qp.settings.send_psn;
  nic.requesters.insert(qp.qpn);
}

void PostSend(NicState& nic, QueuePair& qp, const nic::SendRequest& request) {
  Requester& self = qp.requester;
  const uint64_t first_psn = self.posted_psn;
  if (!ChangesWindow(request.opcode))
    self.posted_psn += PacketsFor(request.length, nic.settings.mtu);
  self.sends.Push({request, first_psn, self.posted_psn});
}

void Settle(NicState& nic, QueuePair& qp) {
  if (qp.state == QpState::kError) return Fail(nic, qp);
  Retire(nic, qp);
  Offer(nic, qp);
}

Picos NextRequestAt(const QueuePair& qp) {
  const Requester& self = qp.requester;
  if (!self.repairs.empty()) return self.resume_at;
  if (self.next == self.sends.size() || self.failure != Status::kSuccess) return kNoTime;
  const Send& send = self.sends[self.next];
  const uint32_t most_fetches = std::clamp<uint8_t>(qp.settings.max_outgoing_reads, 1, kMaxFetches);
  const bool waits = ChangesWindow(send.opcode) ||
                     ((send.flags & send_flag::kFence) != 0 && self.fetches != 0) ||
                     (Fetches(send.opcode) && self.fetches >= most_fetches);
  return waits ? kNoTime : self.resume_at;
}

Packet* MakeRequest(NicState& nic, QueuePair& qp) {
  Requester& self = qp.requester;
  if (!self.repairs.empty()) return MakeRepair(nic, qp);
  const Send& send = self.sends[self.next];
  const bool fetches = Fetches(send.opcode);
  Packet* packet = PacketOf(nic, qp, send, self.next_psn);
  if (packet == nullptr) {
    self.failure = Status::kLocalProtection;
    return nullptr;
  }
  if (packet->psn < self.fresh_psn) packet->cause = Packet::Cause::kGoingBack;
  self.next_psn = fetches ? send.end_psn : packet->psn + 1;
  self.fresh_psn = std::max(self.fresh_psn, self.next_psn);
  self.next += self.next_psn == send.end_psn;
  self.fetches += fetches;
  if (!qp.IsReliable()) {
    self.acked_psn = self.next_psn;
  } else if (packet->wants_ack) {
    self.asked_psn = self.next_psn;
    if (self.deadline == kNoTime) RestartTimer(nic, qp);
  }
  return packet;
}

void OnAnswer(NicState& nic, QueuePair& qp, const Packet& packet) {
  Requester& self = qp.requester;
  if (qp.state != QpState::kReadyToSend || packet.psn > self.fresh_psn) return;
  self.acked_psn = std::max(self.acked_psn, packet.psn);
  Retire(nic, qp);
  if (qp.state == QpState::kError) return;
  if (packet.kind == Packet::Kind::kSelectiveNak) {
    const uint64_t first = packet.psn + packet.offset;
    self.repairs.push_back({first, first + packet.length, Packet::Cause::kMissing});
    qp.throttle->OnLoss(congestion::Loss::kGap);
  } else if (packet.kind != Packet::Kind::kAck && packet.psn >= self.done_psn &&
             packet.psn < self.fresh_psn) {
    packet.kind == Packet::Kind::kResponse ? OnResponse(nic, qp, packet) : OnNak(nic, qp, packet);
  }
  Settle(nic, qp);
}

void RunTimeouts(NicState& nic) {
  std::vector<QueuePair*> expired;
  Picos next = kNoTime;
  for (const PhysicalQpn qpn : nic.requesters) {
    QueuePair& qp = *nic.FindQp(qpn);
    if (qp.requester.deadline <= nic.now()) {
      expired.push_back(&qp);
    } else {
      next = std::min(next, qp.requester.deadline);
    }
  }
  nic.timeout.Set(next);
  for (QueuePair* qp : expired) {
    Requester& self = qp->requester;
    ++nic.network.counters.timeouts;
    qp->throttle->OnLoss(congestion::Loss::kTimeout);
    GoBackTo(nic, *qp, self.done_psn);
    self.refetching = false;
    if (self.retries++ >= qp->settings.retry_count) self.failure = Status::kRetryExceeded;
    Settle(nic, *qp);
  }
}

void Fail(NicState& nic, QueuePair& qp) {
  qp.state = QpState::kError;
  nic.requesters.erase(qp.qpn);
  while (!qp.requester.sends.empty()) FinishFirst(nic, qp, Status::kFlushed);
  FlushReceives(nic, qp);
}

}  // namespace freeflow::roce
