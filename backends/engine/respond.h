// What a SEND, WRITE, READ or atomic needs of its responder, and what it does there.
//
// A `Side` is one QP as the caller can reach it. It has these members:
//   uint32_t rights()                 what the QP allows, as EffectiveRights() gives it
//   Buffer ResolveRemote(request, right)   null `data` if the rkey gives no such access
//   bool HasReceive()                 whether the next message has a receive
//   std::span<const nic::Sge> receive()    the list of that receive
//   Buffer ResolveTarget(sge, length)      null `data` if its lkey gives no such access
//   bool TakeReceive()                just before the first effect; false if another has taken it
//   void OnReceived(request, slice)   that much of a message with a receive is in place
//   Answer Refuse(fault, request, slice, buffers)
//   CacheBypass& bypass()
// Nothing has changed when Refuse() is called, unless the fault is lost memory.
#pragma once

#include <atomic>
#include <tuple>

#include "backends/engine/buffers.h"
#include "core/nic/nic.h"

namespace freeflow::engine {

enum class Answer : uint8_t {
  kDone,
  kSilence,    // nobody is there, or not for this sender
  kNoReceive,  // RNR
  kBusy,       // the responder cannot reach the memory now
  kInvalidRequest,
  kAccessError,
  kOperationError,
  kLostBuffer,  // the requester's own
};

enum class Fault : uint8_t {
  kBadRequest,  // the QP does not allow it, or an atomic is misaligned
  kBadRkey,
  kLostRegion,
  kShortReceive,
  kBadReceiveKey,
  kLostReceive,
};

// The right that a request other than a SEND needs of its QP and its rkey.
constexpr uint32_t RightFor(Opcode opcode) {
  if (opcode == Opcode::kRead) return access_flag::kRemoteRead;
  return IsAtomic(opcode) ? access_flag::kRemoteAtomic : access_flag::kRemoteWrite;
}

// Of a whole message's receive, without the tag and the id.
inline nic::Completion ReceiveCompletionOf(const nic::SendRequest& request) {
  nic::Completion completion{.length = request.length,
                             .opcode = IsSend(request.opcode)
                                           ? CompletionOpcode::kReceive
                                           : CompletionOpcode::kReceiveWriteWithImmediate,
                             .solicited = (request.flags & send_flag::kSolicited) != 0};
  if (HasImmediate(request.opcode)) {
    completion.flags = completion_flag::kWithImmediate;
    completion.immediate = request.immediate;
  } else if (request.opcode == Opcode::kSendWithInvalidate) {
    completion.flags = completion_flag::kWithInvalidate;
    completion.immediate = Raw(request.rkey);
  }
  return completion;
}

inline bool ConsumesReceiveAt(const nic::SendRequest& request, Slice slice) {
  return HasImmediate(request.opcode) && slice.offset + slice.length == request.length;
}

// In each of these, `buffers` are the requester's, and hold the whole message.
template <typename Side>
[[gnu::always_inline]] inline Answer RespondToSend(Side& side, const nic::SendRequest& request,
                                                   Slice slice, const Buffer* buffers) {
  if (!side.HasReceive()) return Answer::kNoReceive;
  const std::span<const nic::Sge> list = side.receive();
  Buffers targets;
  uint32_t left = request.length;
  for (uint32_t i = 0; left != 0; ++i) {
    if (i == list.size()) return side.Refuse(Fault::kShortReceive, request, slice, buffers);
    const uint32_t length = std::min(left, list[i].length);
    targets[i] = side.ResolveTarget(list[i], length);
    if (targets[i].data == nullptr)
      return side.Refuse(Fault::kBadReceiveKey, request, slice, buffers);
    left -= length;
  }
  if (!side.TakeReceive()) return Answer::kNoReceive;
  const Copied copied =
      request.length == 0 ? Copied::kAll : Copy(targets.data(), buffers, slice, side.bypass());
  if (copied == Copied::kSourceLost) return Answer::kLostBuffer;
  if (copied == Copied::kTargetLost)
    return side.Refuse(Fault::kLostReceive, request, slice, buffers);
  side.OnReceived(request, slice);
  return Answer::kDone;
}

template <typename Side>
[[gnu::always_inline]] inline Answer RespondToRdma(Side& side, const nic::SendRequest& request,
                                                   Slice slice, const Buffer* buffers) {
  const bool read = request.opcode == Opcode::kRead;
  const uint32_t right = read ? access_flag::kRemoteRead : access_flag::kRemoteWrite;
  if ((side.rights() & right) == 0) return side.Refuse(Fault::kBadRequest, request, slice, buffers);
  // Built in place: a copy would load at once what was stored field by field, and wait for it.
  const Buffer remote = request.length == 0 ? Buffer{} : side.ResolveRemote(request, right);
  if (request.length != 0 && remote.data == nullptr)
    return side.Refuse(Fault::kBadRkey, request, slice, buffers);
  const bool completes = ConsumesReceiveAt(request, slice);
  if (completes && !(side.HasReceive() && side.TakeReceive())) return Answer::kNoReceive;
  if (request.length != 0 && Copy(read ? buffers : &remote, read ? &remote : buffers, slice,
                                  side.bypass()) != Copied::kAll) {
    return IsLost(remote.loss) ? side.Refuse(Fault::kLostRegion, request, slice, buffers)
                               : Answer::kLostBuffer;
  }
  if (completes) side.OnReceived(request, slice);
  return Answer::kDone;
}

// These are the processor's own atomics, so they hold against the program's and all others too.
template <typename Side>
Answer RespondToAtomic(Side& side, const nic::SendRequest& request, const Buffer* buffers) {
  constexpr Slice kWord{0, kAtomicBytes};
  const uint32_t right = RightFor(request.opcode);
  if ((side.rights() & right) == 0 || (side.rights() & kTakesReads) == 0)
    return side.Refuse(Fault::kBadRequest, request, kWord, buffers);
  const Buffer remote = side.ResolveRemote(request, right);
  if (remote.data == nullptr) return side.Refuse(Fault::kBadRkey, request, kWord, buffers);
  if (reinterpret_cast<uintptr_t>(remote.data) % kAtomicBytes != 0)
    return side.Refuse(Fault::kBadRequest, request, kWord, buffers);

  const std::atomic_ref word(*reinterpret_cast<uint64_t*>(remote.data));
  uint64_t value = request.compare_or_add;
  const Buffer operand{reinterpret_cast<std::byte*>(&value), kAtomicBytes, nullptr};
  if (request.opcode == Opcode::kAtomicWrite) {
    std::ignore = Copy(&operand, buffers, kWord, side.bypass());
    word.store(value);
  } else if (request.opcode == Opcode::kFetchAndAdd) {
    value = word.fetch_add(value);
  } else {
    word.compare_exchange_strong(value, request.swap);
  }
  if (IsLost(remote.loss)) return side.Refuse(Fault::kLostRegion, request, kWord, buffers);
  return !IsAtomic(request.opcode) || Copy(buffers, &operand, kWord, side.bypass()) == Copied::kAll
             ? Answer::kDone
             : Answer::kLostBuffer;
}

}  // namespace freeflow::engine
