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
  self.deadline = runs ? nic.now() + AckTimeout(qp.settings.timeout) : kNoTime;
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

void Retire(NicState& nic, QueuePair& qp) {
  Requester& self = qp.requester;
  while (!self.sends.empty()) {
    const Send& send = self.sends[0];
    if (ChangesWindow(send.opcode) && !nic.keys.ChangeWindow(qp.qpn, send))
      return FailFirst(nic, qp, Status::kWindowBind);
    if (!Fetches(send.opcode)) Advance(nic, qp, std::min(self.acked_psn, send.end_psn));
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
  self.failure = Status::kSuccess;
  self.asked_psn = std::min(self.asked_psn, psn);
  RestartTimer(nic, qp);
}

uint32_t HeaderBytesOf(const Send& send, bool first, bool last) {
  if (IsAtomic(send.opcode)) return kFramingBytes + kAtomicHeaderBytes;
  const bool names_memory = send.opcode == Opcode::kRead || (first && !IsSend(send.opcode));
  const bool has_word = HasImmediate(send.opcode) || send.opcode == Opcode::kSendWithInvalidate;
  return kFramingBytes + (names_memory ? kRdmaHeaderBytes : 0) +
         (last && has_word ? kImmediateBytes : 0);
}

void OnResponse(NicState& nic, QueuePair& qp, const Packet& packet) {
  Requester& self = qp.requester;
  if (packet.psn > self.done_psn) {
    if (!std::exchange(self.refetching, true)) GoBackTo(nic, qp, self.done_psn);
  } else if (Fetches(self.sends[0].opcode)) {
    if (!Scatter(nic, qp.creation.pd, self.sends[0].sges, packet))
      return FailFirst(nic, qp, Status::kLocalProtection);
    Advance(nic, qp, packet.psn + 1);
  }
}

void OnNak(NicState& nic, QueuePair& qp, const Packet& packet) {
  Requester& self = qp.requester;
  // It has gone further back already.
  if (packet.psn > self.next_psn) return;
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
  const Send& send = self.sends[self.next];
  const bool fetches = Fetches(send.opcode);
  Packet& packet = nic.network.packets.Take(qp.header);
  packet.request = send;
  packet.psn = self.next_psn;
  packet.offset = static_cast<uint32_t>(packet.psn - send.first_psn) * nic.settings.mtu;
  packet.length = fetches ? 0 : std::min(send.length - packet.offset, nic.settings.mtu);
  if (!Gather(nic, qp.creation.pd, send, packet)) {
    self.failure = Status::kLocalProtection;
    nic.network.packets.Return(packet);
    return nullptr;
  }
  self.next_psn = fetches ? send.end_psn : packet.psn + 1;
  const bool last = self.next_psn == send.end_psn;
  packet.wire_bytes = HeaderBytesOf(send, packet.offset == 0, last) + packet.length;
  packet.wants_ack = last || (self.next_psn - send.first_psn) % kPacketsPerAck == 0;
  nic.network.counters.resent_packets += packet.psn < self.fresh_psn;
  self.fresh_psn = std::max(self.fresh_psn, self.next_psn);
  self.next += last;
  self.fetches += fetches;
  if (!qp.IsReliable()) {
    self.acked_psn = self.next_psn;
  } else if (packet.wants_ack) {
    self.asked_psn = self.next_psn;
    if (self.deadline == kNoTime) RestartTimer(nic, qp);
  }
  return &packet;
}

void OnAnswer(NicState& nic, QueuePair& qp, const Packet& packet) {
  Requester& self = qp.requester;
  if (qp.state != QpState::kReadyToSend || packet.psn > self.fresh_psn) return;
  self.acked_psn = std::max(self.acked_psn, packet.psn);
  Retire(nic, qp);
  if (qp.state == QpState::kError) return;
  if (packet.kind != Packet::Kind::kAck && packet.psn >= self.done_psn &&
      packet.psn < self.fresh_psn)
    packet.kind == Packet::Kind::kResponse ? OnResponse(nic, qp, packet) : OnNak(nic, qp, packet);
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
