#include "backends/soft/responder.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

namespace freeflow::soft {
namespace {

// Programs learn that a message has arrived by polling its last byte or word, and memcpy stores in
// no particular order. The ranges can overlap when a program sends to itself.
inline void Place(std::byte* to, const std::byte* from, size_t length) {
  uint64_t last_word = 0;
  if (length < sizeof last_word) {
    for (size_t i = 0; i < length; ++i) {
      std::atomic_thread_fence(std::memory_order_release);
      to[i] = from[i];
    }
    return;
  }
  const size_t body = length - sizeof last_word;
  std::memcpy(&last_word, from + body, sizeof last_word);
  std::memmove(to, from, body);
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to + body, &last_word, sizeof last_word);
}

// A position in a list of buffers that is known to be long enough.
struct Cursor {
  const Buffer* buffer;
  uint32_t offset;

  uint32_t Available() {
    for (; offset >= buffer->length; ++buffer) offset -= buffer->length;
    return buffer->length - offset;
  }
};

void CopyScattered(const Buffer* to, const Buffer* from, Slice slice) {
  Cursor target{to, slice.offset};
  Cursor source{from, slice.offset};
  for (uint32_t left = slice.length; left != 0;) {
    const uint32_t length = std::min({left, target.Available(), source.Available()});
    Place(target.buffer->data + target.offset, source.buffer->data + source.offset, length);
    target.offset += length;
    source.offset += length;
    left -= length;
  }
}

inline void Copy(const Buffer* to, const Buffer* from, Slice slice) {
  if (slice.length == 0) return;
  const uint32_t end = slice.offset + slice.length;
  if (end <= to->length && end <= from->length) {
    Place(to->data + slice.offset, from->data + slice.offset, slice.length);
  } else {
    CopyScattered(to, from, slice);
  }
}

bool HasReceive(PortState& port, QueuePair& qp) {
  qp.starved = false;
  if (qp.receives.empty()) port.listener->OnReceiveNeeded(qp.tag);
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
  const bool immediate = HasImmediate(request.opcode);
  CompleteReceive(port, qp,
                  {.length = request.length,
                   .immediate = immediate ? request.immediate : 0,
                   .opcode = IsSend(request.opcode) ? CompletionOpcode::kReceive
                                                    : CompletionOpcode::kReceiveWriteWithImmediate,
                   .flags = immediate ? completion_flag::kWithImmediate : uint8_t{0},
                   .solicited = (request.flags & send_flag::kSolicited) != 0});
}

Answer FailReceive(PortState& port, QueuePair& qp, Status status, Answer answer) {
  CompleteReceive(port, qp, {.status = status, .opcode = CompletionOpcode::kReceive});
  port.Fail(qp);
  return answer;
}

[[gnu::cold]] Answer Refuse(PortState& port, QueuePair& qp, AsyncEvent cause, Answer answer) {
  port.failures.emplace_back(qp.tag, cause);
  port.Fail(qp);
  return answer;
}

[[gnu::noinline]] Answer RespondToSend(PortState& port, QueuePair& qp,
                                       const nic::SendRequest& request, Slice slice,
                                       const Buffer* buffers) {
  // The start of this message went to a receive that a reset has since discarded.
  if (slice.offset != 0 && slice.offset != qp.received_bytes) return Answer::kSilence;
  if (!HasReceive(port, qp)) return Answer::kNoReceive;

  const nic::ReceiveRequest& receive = qp.receives[0];
  std::array<Buffer, kMaxSegments> targets;
  uint32_t left = request.length;
  for (uint32_t i = 0; left != 0; ++i) {
    if (i == receive.segment_count) {
      return FailReceive(port, qp, Status::kLocalLength, Answer::kInvalidRequest);
    }
    const nic::Segment& segment = receive.segments[i];
    const uint32_t length = std::min(left, segment.length);
    targets[i] = {port.Resolve(qp, segment.key, segment.address, length, access_flag::kLocalWrite),
                  length};
    if (targets[i].data == nullptr) {
      return FailReceive(port, qp, Status::kLocalProtection, Answer::kOperationError);
    }
    left -= length;
  }
  if (request.length != 0) Copy(targets.data(), buffers, slice);
  qp.received_bytes = slice.offset + slice.length;
  if (qp.received_bytes == request.length) CompleteMessage(port, qp, request);
  return Answer::kDone;
}

Answer RespondToRdma(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
                     const Buffer* buffers) {
  const bool read = request.opcode == Opcode::kRead;
  const uint32_t right = read ? access_flag::kRemoteRead : access_flag::kRemoteWrite;
  if ((qp.settings.access & right) == 0) {
    return Refuse(port, qp, AsyncEvent::kQpRequestError, Answer::kInvalidRequest);
  }
  Buffer remote{nullptr, request.length};
  if (request.length != 0) {
    remote.data =
        port.Resolve(qp, request.remote_key, request.remote_address, request.length, right);
    if (remote.data == nullptr) {
      return Refuse(port, qp, AsyncEvent::kQpAccessError, Answer::kAccessError);
    }
  }
  const bool completes =
      HasImmediate(request.opcode) && slice.offset + slice.length == request.length;
  if (completes && !HasReceive(port, qp)) return Answer::kNoReceive;
  Copy(read ? buffers : &remote, read ? &remote : buffers, slice);
  if (completes) CompleteMessage(port, qp, request);
  return Answer::kDone;
}

}  // namespace

Answer Respond(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
               const Buffer* buffers) {
  return IsSend(request.opcode) ? RespondToSend(port, qp, request, slice, buffers)
                                : RespondToRdma(port, qp, request, slice, buffers);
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
  while (!qp.receives.empty()) {
    CompleteReceive(port, qp, {.status = Status::kFlushed, .opcode = CompletionOpcode::kReceive});
  }
}

}  // namespace freeflow::soft
