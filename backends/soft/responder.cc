#include "backends/soft/responder.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "backends/emulated/semantics.h"
#include "backends/soft/copy.h"
#include "backends/soft/relayed.h"

namespace freeflow::soft {
namespace {

// A position in a list of buffers that is known to be long enough.
struct Cursor {
  const Buffer* buffer;
  uint32_t offset;

  uint32_t Available() {
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the list is long enough
    for (; offset >= buffer->length; ++buffer) offset -= buffer->length;
    return buffer->length - offset;
  }
};

enum class Copied : uint8_t { kAll, kSourceLost, kTargetLost };

Copied Judge(const Buffer& to, const Buffer& from) {
  if (IsLost(from.loss)) return Copied::kSourceLost;
  return IsLost(to.loss) ? Copied::kTargetLost : Copied::kAll;
}

Copied CopyScattered(const Buffer* to, const Buffer* from, Slice slice, CacheBypass& bypass) {
  Cursor target{to, slice.offset};
  Cursor source{from, slice.offset};
  Copied copied = Copied::kAll;
  for (uint32_t left = slice.length; left != 0 && copied == Copied::kAll;) {
    const uint32_t length = std::min({left, target.Available(), source.Available()});
    Place(target.buffer->data + target.offset, source.buffer->data + source.offset, length, bypass);
    copied = Judge(*target.buffer, *source.buffer);
    target.offset += length;
    source.offset += length;
    left -= length;
  }
  return copied;
}

// The slice is not empty.
[[gnu::always_inline]] inline Copied Copy(const Buffer* to, const Buffer* from, Slice slice,
                                          CacheBypass& bypass) {
  const uint32_t end = slice.offset + slice.length;
  if (end > to->length || end > from->length) return CopyScattered(to, from, slice, bypass);
  Place(to->data + slice.offset, from->data + slice.offset, slice.length, bypass);
  return Judge(*to, *from);
}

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

[[gnu::noinline]] Answer RespondToSend(PortState& port, QueuePair& qp,
                                       const nic::SendRequest& request, Slice slice,
                                       const Buffer* buffers) {
  // The start of this message went to a receive that a reset has since discarded.
  if (slice.offset != 0 && slice.offset != qp.received_bytes) return Answer::kSilence;
  if (!HasReceive(port, qp)) return Answer::kNoReceive;

  if (request.opcode == Opcode::kSendWithInvalidate &&
      !port.keys.CanInvalidate(qp.pd, qp.qpn, request.rkey)) {
    return FailReceive(port, qp, Status::kRemoteInvalidRequest, Answer::kInvalidRequest);
  }

  const nic::ReceiveRequest& receive = qp.receives[0];
  const PhysicalPd pd = PdOfReceives(qp);
  Buffers targets;
  uint32_t left = request.length;
  for (uint32_t i = 0; left != 0; ++i) {
    if (i == receive.sge_count) return RefuseLongMessage(port, qp);
    const nic::Sge& sge = receive.sges[i];
    const uint32_t length = std::min(left, sge.length);
    targets[i] = port.keys.Resolve(pd, sge.key, sge.address, length, access_flag::kLocalWrite);
    if (targets[i].data == nullptr) return ReceiveByRelay(port, qp, request, slice, buffers);
    left -= length;
  }
  const Copied copied =
      request.length == 0 ? Copied::kAll : Copy(targets.data(), buffers, slice, qp.bypass);
  if (copied == Copied::kSourceLost) return Answer::kLostBuffer;
  if (copied == Copied::kTargetLost) {
    return FailReceive(port, qp, Status::kLocalProtection, Answer::kOperationError);
  }
  NoteReceived(port, qp, request, slice);
  return Answer::kDone;
}

Answer RefuseRequest(PortState& port, QueuePair& qp) {
  return Refuse(port, qp, AsyncEvent::kQpRequestError, Answer::kInvalidRequest);
}

Answer RefuseAccess(PortState& port, QueuePair& qp) {
  return Refuse(port, qp, AsyncEvent::kQpAccessError, Answer::kAccessError);
}

bool ConsumesReceiveAt(const nic::SendRequest& request, Slice slice) {
  return HasImmediate(request.opcode) && slice.offset + slice.length == request.length;
}

// The request's rkey is bad, or that of a relayed region.
[[gnu::cold]] Answer AccessByRelay(PortState& port, QueuePair& qp, const nic::SendRequest& request,
                                   Slice slice, const Buffer* buffers, uint32_t right) {
  const RegionPart part = port.keys.LocateRemote(qp.pd, qp.qpn, request, right);
  const bool valid = part.length != 0;
  const bool completes = ConsumesReceiveAt(request, slice);
  if (valid && request.opcode > Opcode::kRead && request.remote_address % kAtomicBytes != 0)
    return RefuseRequest(port, qp);
  if (valid && completes && !HasReceive(port, qp)) return Answer::kNoReceive;
  const Answer answer = RespondByRelay(port, qp, request, slice, buffers, {&part, valid ? 1U : 0U});
  if (answer == Answer::kAccessError) return RefuseAccess(port, qp);
  if (answer == Answer::kDone && completes) CompleteMessage(port, qp, request);
  return answer;
}

Answer RespondToRdma(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
                     const Buffer* buffers, CacheBypass& bypass) {
  const bool read = request.opcode == Opcode::kRead;
  const uint32_t right = read ? access_flag::kRemoteRead : access_flag::kRemoteWrite;
  if ((qp.settings.access & right) == 0 || (read && qp.settings.max_incoming_reads == 0)) {
    return RefuseRequest(port, qp);
  }
  // Built in place: a copy would load at once what was stored field by field, and wait for it.
  const Buffer remote =
      request.length == 0 ? Buffer{} : port.keys.ResolveRemote(qp.pd, qp.qpn, request, right);
  if (request.length != 0 && remote.data == nullptr)
    return AccessByRelay(port, qp, request, slice, buffers, right);
  const bool completes = ConsumesReceiveAt(request, slice);
  if (completes && !HasReceive(port, qp)) return Answer::kNoReceive;
  if (request.length != 0 &&
      Copy(read ? buffers : &remote, read ? &remote : buffers, slice, bypass) != Copied::kAll) {
    return IsLost(remote.loss) ? RefuseAccess(port, qp) : Answer::kLostBuffer;
  }
  if (completes) CompleteMessage(port, qp, request);
  return Answer::kDone;
}

// These are the processor's own atomics, so they hold against the program's and other shards' too.
[[gnu::noinline]] Answer RespondToAtomic(PortState& port, QueuePair& qp,
                                         const nic::SendRequest& request, const Buffer* buffers) {
  const bool write = request.opcode == Opcode::kAtomicWrite;
  const uint32_t right = write ? access_flag::kRemoteWrite : access_flag::kRemoteAtomic;
  if ((qp.settings.access & right) == 0 || qp.settings.max_incoming_reads == 0) {
    return RefuseRequest(port, qp);
  }
  const Buffer remote = port.keys.ResolveRemote(qp.pd, qp.qpn, request, right);
  if (remote.data == nullptr)
    return AccessByRelay(port, qp, request, {0, kAtomicBytes}, buffers, right);
  if (reinterpret_cast<uintptr_t>(remote.data) % kAtomicBytes != 0) return RefuseRequest(port, qp);

  const std::atomic_ref word(*reinterpret_cast<uint64_t*>(remote.data));
  uint64_t value = request.compare_or_add;
  if (write) {
    std::memcpy(&value, buffers[0].data, sizeof value);
    word.store(value);
  } else if (request.opcode == Opcode::kFetchAndAdd) {
    value = word.fetch_add(value);
  } else {
    word.compare_exchange_strong(value, request.swap);
  }
  if (IsLost(remote.loss)) return RefuseAccess(port, qp);
  const Buffer before{reinterpret_cast<std::byte*>(&value), kAtomicBytes, nullptr};
  return write || Copy(buffers, &before, {0, kAtomicBytes}, qp.bypass) == Copied::kAll
             ? Answer::kDone
             : Answer::kLostBuffer;
}

}  // namespace

bool ClaimReceive(PortState& port, QueuePair& qp) { return HasReceive(port, qp); }

Answer Respond(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
               const Buffer* buffers) {
  if (IsSend(request.opcode)) return RespondToSend(port, qp, request, slice, buffers);
  if (request.opcode > Opcode::kRead) return RespondToAtomic(port, qp, request, buffers);
  return RespondToRdma(port, qp, request, slice, buffers, qp.bypass);
}

Answer StageRead(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
                 const Buffer* staging) {
  CacheBypass off;
  return RespondToRdma(port, qp, request, slice, staging, off);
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
