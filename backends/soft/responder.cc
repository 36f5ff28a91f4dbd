#include "backends/soft/responder.h"

#include <algorithm>
#include <array>

#include "backends/emulated/semantics.h"
#include "backends/soft/relayed.h"

namespace freeflow::soft {
namespace {

using engine::CacheBypass;
using engine::Copied;
using engine::Fault;

bool HasSharedReceive(PortState& port, QueuePair& qp) {
  SharedQueue& srq = *qp.srq;
  if (srq.receives.empty()) port.listener->OnReceiveNeeded(qp.tag);
  if (srq.receives.empty()) {
    srq.starved.insert(qp.qpn);
    return false;
  }
  qp.receives.Push(srq.receives[0]);
  srq.receives.Pop();
  return true;
}

bool HasReceive(PortState& port, QueuePair& qp) {
  qp.starved = false;
  if (!qp.receives.empty()) return true;
  if (qp.srq != nullptr) return HasSharedReceive(port, qp);
  port.listener->OnReceiveNeeded(qp.tag);
  qp.starved = qp.receives.empty();
  return !qp.starved;
}

void CompleteReceive(PortState& port, QueuePair& qp, nic::Completion completion) {
  completion.tag = qp.tag;
  completion.id = qp.receives[0].id;
  port.completions.push_back(completion);
  qp.receives.Pop();
  qp.received_bytes = 0;
}

void CompleteMessage(PortState& port, QueuePair& qp, const nic::SendRequest& request) {
  CompleteReceive(port, qp, emulated::EndMessage(port.keys, request));
}

Answer FailReceive(PortState& port, QueuePair& qp, Status status, Answer answer) {
  CompleteReceive(port, qp, {.status = status, .opcode = CompletionOpcode::kReceive});
  port.Fail(qp);
  return answer;
}

[[gnu::cold]] Answer Refuse(PortState& port, QueuePair& qp, AsyncEvent cause, Answer answer) {
  if (qp.type == QpType::kUc) return answer;
  port.failures.emplace_back(qp.tag, cause);
  port.Fail(qp);
  return answer;
}

PhysicalPd PdOfReceives(const QueuePair& qp) { return qp.srq == nullptr ? qp.pd : qp.srq->pd; }

Answer RefuseLongMessage(PortState& port, QueuePair& qp) {
  if (qp.type == QpType::kUc) return Answer::kInvalidRequest;
  return FailReceive(port, qp, Status::kLocalLength, Answer::kInvalidRequest);
}

void NoteReceived(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice) {
  qp.received_bytes = slice.offset + slice.length;
  if (qp.received_bytes == request.length) CompleteMessage(port, qp, request);
}

// One of the first receive's keys is bad, or that of a relayed region.
[[gnu::cold]] Answer ReceiveByRelay(PortState& port, QueuePair& qp, const nic::SendRequest& request,
                                    Slice slice, const Buffer* buffers) {
  const nic::ReceiveRequest& receive = qp.receives[0];
  std::array<RegionPart, kMaxSges> parts;
  uint32_t count = 0;
  for (uint32_t left = request.length; left != 0; left -= parts[count++].length) {
    if (count == receive.sge_count) return RefuseLongMessage(port, qp);
    const nic::Sge& sge = receive.sges[count];
    parts[count] = port.keys.Locate(PdOfReceives(qp), sge.key, sge.address,
                                    std::min(left, sge.length), access_flag::kLocalWrite);
    if (parts[count].length != 0) continue;
    count = 0;
    break;
  }
  const Answer answer =
      RespondByRelay(port, qp, request, slice, buffers, std::span(parts).first(count));
  if (answer == Answer::kAccessError)
    return FailReceive(port, qp, Status::kLocalProtection, Answer::kOperationError);
  if (answer == Answer::kDone) NoteReceived(port, qp, request, slice);
  return answer;
}

Answer RefuseRequest(PortState& port, QueuePair& qp) {
  return Refuse(port, qp, AsyncEvent::kQpRequestError, Answer::kInvalidRequest);
}

Answer RefuseAccess(PortState& port, QueuePair& qp) {
  return Refuse(port, qp, AsyncEvent::kQpAccessError, Answer::kAccessError);
}

// The request's rkey is bad, or that of a relayed region.
[[gnu::cold]] Answer AccessByRelay(PortState& port, QueuePair& qp, const nic::SendRequest& request,
                                   Slice slice, const Buffer* buffers) {
  const RegionPart part =
      port.keys.LocateRemote(qp.pd, qp.qpn, request, engine::RightFor(request.opcode));
  const bool valid = part.length != 0;
  const bool completes = engine::ConsumesReceiveAt(request, slice);
  if (valid && request.opcode > Opcode::kRead && request.remote_address % kAtomicBytes != 0)
    return RefuseRequest(port, qp);
  if (valid && completes && !HasReceive(port, qp)) return Answer::kNoReceive;
  const Answer answer = RespondByRelay(port, qp, request, slice, buffers, {&part, valid ? 1U : 0U});
  if (answer == Answer::kAccessError) return RefuseAccess(port, qp);
  if (answer == Answer::kDone && completes) CompleteMessage(port, qp, request);
  return answer;
}

[[gnu::cold]] Answer OnFault(PortState& port, QueuePair& qp, Fault fault,
                             const nic::SendRequest& request, Slice slice, const Buffer* buffers) {
  switch (fault) {
    case Fault::kBadRequest:
      return RefuseRequest(port, qp);
    case Fault::kBadRkey:
      return AccessByRelay(port, qp, request, slice, buffers);
    case Fault::kLostRegion:
      return RefuseAccess(port, qp);
    case Fault::kShortReceive:
      return RefuseLongMessage(port, qp);
    case Fault::kBadReceiveKey:
      return ReceiveByRelay(port, qp, request, slice, buffers);
    case Fault::kLostReceive:
      break;
  }
  return FailReceive(port, qp, Status::kLocalProtection, Answer::kOperationError);
}

// A QP of this NIC, for the engine.
struct LocalSide {
  uint32_t rights() const {
    return EffectiveRights(qp.settings.access, qp.settings.max_incoming_reads);
  }
  Buffer ResolveRemote(const nic::SendRequest& request, uint32_t right) const {
    return port.keys.ResolveRemote(qp.pd, qp.qpn, request, right);
  }
  bool HasReceive() const { return soft::HasReceive(port, qp); }
  std::span<const nic::Sge> receive() const {
    return {qp.receives[0].sges, qp.receives[0].sge_count};
  }
  Buffer ResolveTarget(const nic::Sge& sge, uint32_t length) const {
    return port.keys.Resolve(PdOfReceives(qp), sge.key, sge.address, length,
                             access_flag::kLocalWrite);
  }
  static bool TakeReceive() { return true; }
  void OnReceived(const nic::SendRequest& request, Slice slice) const {
    NoteReceived(port, qp, request, slice);
  }
  Answer Refuse(Fault fault, const nic::SendRequest& request, Slice slice,
                const Buffer* buffers) const {
    return OnFault(port, qp, fault, request, slice, buffers);
  }
  CacheBypass& bypass() const { return copies; }

  PortState& port;
  QueuePair& qp;
  CacheBypass& copies;
};

[[gnu::noinline]] Answer RespondToSend(PortState& port, QueuePair& qp,
                                       const nic::SendRequest& request, Slice slice,
                                       const Buffer* buffers) {
  // The start of this message went to a receive that a reset has since discarded.
  if (slice.offset != 0 && slice.offset != qp.received_bytes) return Answer::kSilence;
  if (request.opcode == Opcode::kSendWithInvalidate && HasReceive(port, qp) &&
      !port.keys.CanInvalidate(qp.pd, qp.qpn, request.rkey)) {
    return FailReceive(port, qp, Status::kRemoteInvalidRequest, Answer::kInvalidRequest);
  }
  LocalSide side{port, qp, qp.bypass};
  return engine::RespondToSend(side, request, slice, buffers);
}

}  // namespace

bool ClaimReceive(PortState& port, QueuePair& qp) { return HasReceive(port, qp); }

Answer Respond(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
               const Buffer* buffers) {
  if (IsSend(request.opcode)) return RespondToSend(port, qp, request, slice, buffers);
  LocalSide side{port, qp, qp.bypass};
  if (request.opcode > Opcode::kRead) return engine::RespondToAtomic(side, request, buffers);
  return engine::RespondToRdma(side, request, slice, buffers);
}

Answer StageRead(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
                 const Buffer* staging) {
  CacheBypass off;
  LocalSide side{port, qp, off};
  return engine::RespondToRdma(side, request, slice, staging);
}

bool StageSlice(const Buffer* staging, const Buffer* from, Slice slice) {
  CacheBypass off;
  return Copy(staging, from, slice, off) == Copied::kAll;
}

bool CopySlice(QueuePair& qp, const Buffer* to, const Buffer* from, Slice slice) {
  return Copy(to, from, slice, qp.bypass) == Copied::kAll;
}

void RespondToParcel(PortState& port, Parcel& parcel) {
  parcel.done = 0;
  parcel.answer = Answer::kSilence;
  QueuePair* qp = FindResponder(port, parcel.responder, parcel.sender);
  if (qp == nullptr) return;
  parcel.rnr_timer = qp->settings.min_rnr_timer;
  for (const Parcel::Item& item : parcel.items) {
    parcel.answer =
        Respond(port, *qp, item.request, item.slice, parcel.buffers.data() + item.first_buffer);
    if (parcel.answer != Answer::kDone) return;
    ++parcel.done;
  }
}

void FlushReceives(PortState& port, QueuePair& qp) {
  qp.staged_response.reset();
  while (!qp.receives.empty()) {
    CompleteReceive(port, qp, {.status = Status::kFlushed, .opcode = CompletionOpcode::kReceive});
  }
}

void DiscardReceives(PortState& port, QueuePair& qp) {
  if (qp.srq != nullptr) {
    FlushReceives(port, qp);
    qp.srq->starved.erase(qp.qpn);
  }
  qp.receives.Clear();
  qp.staged_response.reset();
  qp.received_bytes = 0;
  qp.starved = false;
}

}  // namespace freeflow::soft
