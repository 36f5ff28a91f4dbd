#include "backends/soft/requester.h"

#include <algorithm>
#include <array>

#include "backends/soft/relayed.h"
#include "backends/soft/responder.h"
#include "backends/soft/wire_requester.h"

namespace freeflow::soft {
namespace {

// A responder says when it has a receive again, so a sender that retries for ever needs its timer
// only to notice that the responder has gone.
constexpr Duration kEndlessRnrInterval = std::chrono::milliseconds(20);
// Between hosts, it doubles with each refusal in a row.
constexpr uint8_t kMostDoublings = 6;
// The same, for a sender without a timeout whose responder may yet appear.
constexpr Duration kEndlessRetryInterval = std::chrono::milliseconds(100);
// The same for a responder that is busy, and for a wait for staging memory.
constexpr Duration kBusyInterval = std::chrono::milliseconds(10);

Sender SenderOf(const PortState& port, const QueuePair& qp) {
  return {port.capabilities.address, qp.qpn, qp.settings.send_psn, qp.type};
}

QueuePair* FindLocalResponder(PortState& port, const QueuePair& qp) {
  if (qp.peer_port != port.port) return nullptr;
  return FindResponder(port, qp.settings.peer_qpn, SenderOf(port, qp));
}

bool IsSignalled(const nic::SendRequest& request) {
  return (request.flags & send_flag::kSignalled) != 0;
}

void Report(PortState& port, const QueuePair& qp, const nic::SendRequest& request, Status status) {
  port.completions.push_back({.tag = qp.tag,
                              .id = request.id,
                              .length = request.length,
                              .status = status,
                              .opcode = CompletionOpcodeOf(request.opcode)});
}

void FinishFirst(PortState& port, QueuePair& qp, Status status) {
  if (status != Status::kSuccess || IsSignalled(qp.sends[0])) Report(port, qp, qp.sends[0], status);
  qp.sends.Pop();
  qp.sent_bytes = 0;
  qp.staged_send.reset();
}

void StopWaiting(PortState& port, QueuePair& qp) {
  if (qp.retry_at != kNever) port.timers.erase({qp.retry_at, qp.qpn});
  qp.retry_at = kNever;
  qp.waiting_after = Answer::kDone;
}

void Wait(PortState& port, QueuePair& qp, Answer cause, Duration delay) {
  qp.waiting_after = cause;
  qp.retry_at = port.now + delay;
  port.timers.emplace(qp.retry_at, qp.qpn);
}

uint32_t RunLocally(PortState& port, QueuePair& qp) {
  QueuePair* responder = FindLocalResponder(port, qp);
  uint32_t moved = 0;
  while (!qp.sends.empty() && qp.state != QpState::kError && !IsLanding(qp)) {
    if (moved >= kSliceBytes || ChangesWindow(qp.sends[0].opcode)) {
      port.MakeRunnable(qp);
      break;
    }
    const nic::SendRequest& request = qp.sends[0];
    const Slice slice = NextSlice(request, qp.sent_bytes, kSliceBytes);
    Buffers buffers;
    if (!ResolveFirst(port, qp, slice, buffers)) break;
    if (responder == nullptr) {
      OnNakOrTimeout(port, qp, Answer::kSilence, 0);
      break;
    }
    const Answer answer = Respond(port, *responder, request, slice, buffers.data());
    if (answer != Answer::kDone) {
      OnNakOrTimeout(port, qp, answer, responder->settings.min_rnr_timer);
      break;
    }
    Advance(port, qp, slice);
    moved += slice.length;
  }
  return moved;
}

void SendParcel(PortState& port, QueuePair& qp, uint32_t to) {
  if (!qp.parcel) qp.parcel = std::make_shared<Parcel>();
  Parcel& parcel = *qp.parcel;
  parcel.items.clear();
  parcel.buffers.clear();
  uint32_t bytes = 0;
  for (uint32_t i = 0; i < qp.sends.size() && bytes < kSliceBytes; ++i) {
    const nic::SendRequest& request = qp.sends[i];
    if (ChangesWindow(request.opcode)) break;
    const auto first = static_cast<uint32_t>(parcel.buffers.size());
    parcel.buffers.resize(first + std::max<uint32_t>(request.sge_count, 1));
    if (!ResolveBuffers(port, qp, request, &parcel.buffers[first])) break;
    parcel.items.push_back(
        {request, NextSlice(request, i == 0 ? qp.sent_bytes : 0, kSliceBytes), first});
    bytes += parcel.items.back().slice.length;
  }
  if (parcel.items.empty()) {
    const Slice slice = NextSlice(qp.sends[0], qp.sent_bytes, kSliceBytes);
    Buffers buffers;
    if (!ResolveFirst(port, qp, slice, buffers)) return;
    parcel.buffers.assign(buffers.begin(), buffers.end());
    parcel.items.push_back({qp.sends[0], slice, 0});
  }
  parcel.home = port.port;
  parcel.sender = SenderOf(port, qp);
  parcel.responder = qp.settings.peer_qpn;
  qp.parcel_away = true;
  port.lenders.push_back(&qp);
  port.fabric.Send(to, {Mail::Kind::kRequest, parcel.responder, qp.parcel});
}

}  // namespace

void FailFirst(PortState& port, QueuePair& qp, Status status) {
  FinishFirst(port, qp, status);
  port.Fail(qp);
}

bool ResolveFirst(PortState& port, QueuePair& qp, Slice slice, Buffers& buffers) {
  if (ResolveBuffers(port, qp, qp.sends[0], buffers.data())) return true;
  std::byte* staging = StageFirstSend(port, qp, slice);
  if (staging != nullptr) std::ranges::copy(LoneSlice(staging, slice).list(), buffers.begin());
  return staging != nullptr;
}

void Advance(PortState& port, QueuePair& qp, Slice slice) {
  qp.retries = qp.rnr_retries = 0;
  if (qp.staged_send && !FinishStagedSlice(port, qp)) return;
  qp.sent_bytes += slice.length;
  if (qp.sent_bytes == PartOf(qp.sends[0]).length) FinishFirst(port, qp, Status::kSuccess);
}

void OnNakOrTimeout(PortState& port, QueuePair& qp, Answer answer, uint8_t rnr_timer) {
  const nic::QpSettings& settings = qp.settings;
  if (answer == Answer::kDone) return;
  if (answer == Answer::kBusy) return Wait(port, qp, answer, kBusyInterval);
  qp.staged_send.reset();  // the wait may be long, and other QPs need the staging memory
  if (qp.type == QpType::kUc && answer != Answer::kLostBuffer) {
    FinishFirst(port, qp, Status::kSuccess);
    port.MakeRunnable(qp);
    return;
  }
  switch (answer) {
    case Answer::kDone:
    case Answer::kBusy:
      break;
    case Answer::kLostBuffer:
      FailFirst(port, qp, Status::kLocalProtection);
      break;
    case Answer::kSilence:
      Wait(port, qp, answer,
           settings.timeout == 0 ? kEndlessRetryInterval : AckTimeout(settings.timeout));
      break;
    case Answer::kNoReceive:
      if (settings.rnr_retry == kEndlessRnrRetry) {
        Wait(port, qp, answer,
             kEndlessRnrInterval * (1 << std::min(qp.remote.refusals, kMostDoublings)));
      } else if (qp.rnr_retries++ < settings.rnr_retry) {
        Wait(port, qp, answer, RnrDelay(rnr_timer));
      } else {
        FailFirst(port, qp, Status::kRnrRetryExceeded);
      }
      break;
    case Answer::kInvalidRequest:
      FailFirst(port, qp, Status::kRemoteInvalidRequest);
      break;
    case Answer::kAccessError:
      FailFirst(port, qp, Status::kRemoteAccess);
      break;
    case Answer::kOperationError:
      FailFirst(port, qp, Status::kRemoteOperation);
      break;
  }
}

void PostSends(PortState& port, QueuePair& qp, std::span<const nic::SendRequest> requests) {
  const bool clear = qp.sends.empty() && qp.state == QpState::kReadyToSend;
  QueuePair* responder = clear ? FindLocalResponder(port, qp) : nullptr;
  size_t done = 0;
  Answer answer = Answer::kDone;
  for (; responder != nullptr && done < requests.size(); ++done) {
    const nic::SendRequest& request = requests[done];
    Buffers buffers;
    const Slice part = PartOf(request);
    if (part.length > kSliceBytes || ChangesWindow(request.opcode) ||
        !ResolveBuffers(port, qp, request, buffers.data()))
      break;
    answer = Respond(port, *responder, request, part, buffers.data());
    if (answer != Answer::kDone) break;
    if (IsSignalled(request)) Report(port, qp, request, Status::kSuccess);
  }
  if (done == requests.size()) return;

  for (const nic::SendRequest& request : requests.subspan(done)) qp.sends.Push(request);
  port.MakeRunnable(qp);
  // What needs a timer is simply tried again in the next poll, which knows the time.
  if (answer != Answer::kSilence && answer != Answer::kNoReceive)
    OnNakOrTimeout(port, qp, answer, 0);
}

uint32_t Run(PortState& port, QueuePair& qp) {
  if (qp.IsLent()) return 0;
  if (qp.state == QpState::kError) {
    StopWaiting(port, qp);
    while (!qp.sends.empty()) FinishFirst(port, qp, Status::kFlushed);
    FlushReceives(port, qp);
    return 0;
  }
  if (IsLanding(qp)) {
    Advance(port, qp, qp.staged_send->slice);
    if (IsLanding(qp) || qp.state == QpState::kError) return 0;
    GoBack(qp);  // no slice is unanswered, so this only moves on to the next
  }
  if (qp.sends.empty() || qp.retry_at != kNever) return 0;
  if (ChangesWindow(qp.sends[0].opcode)) {
    port.keys.ChangeWindow(qp.qpn, qp.sends[0]) ? FinishFirst(port, qp, Status::kSuccess)
                                                : FailFirst(port, qp, Status::kWindowBind);
    qp.remote.waiting_since = kNever;
    port.MakeRunnable(qp);
    return 0;
  }
  if (qp.remote.wire != nullptr) {
    OfferToWire(port, qp);
    return 0;
  }
  if (!qp.peer_port || qp.peer_port == port.port) return RunLocally(port, qp);
  SendParcel(port, qp, *qp.peer_port);
  return 0;
}

void OnParcelBack(PortState& port, QueuePair& qp) {
  const Parcel& parcel = *qp.parcel;
  qp.parcel_away = false;
  std::erase(port.lenders, &qp);
  for (uint32_t i = 0; i < parcel.done; ++i) Advance(port, qp, parcel.items[i].slice);
  OnNakOrTimeout(port, qp, parcel.answer, parcel.rnr_timer);
  port.MakeRunnable(qp);
}

void OnRetryTimer(PortState& port, QueuePair& qp) {
  const bool timed_out = qp.waiting_after == Answer::kSilence && qp.settings.timeout != 0;
  StopWaiting(port, qp);
  if (timed_out && qp.state != QpState::kError && qp.retries++ >= qp.settings.retry_count) {
    FailFirst(port, qp, Status::kRetryExceeded);
  }
  port.MakeRunnable(qp);
}

void OnPeerPostedReceive(PortState& port, QueuePair& qp) {
  // Another QP may get a shared receive first, and that must not use up one of a few retries.
  if (qp.waiting_after != Answer::kBusy &&
      (qp.waiting_after != Answer::kNoReceive || qp.settings.rnr_retry != kEndlessRnrRetry)) {
    return;
  }
  StopWaiting(port, qp);
  port.MakeRunnable(qp);
}

void DiscardSends(PortState& port, QueuePair& qp) {
  StopWaiting(port, qp);
  qp.sends.Clear();
  qp.staged_send.reset();
  qp.sent_bytes = 0;
  qp.retries = qp.rnr_retries = 0;
}

}  // namespace freeflow::soft
