// Turns an entry of a connected QP's send ring, which may hold anything, into a request for the
// NIC. It is in a header so that the loop in send_path.cc has it inline.
#pragma once

#include <algorithm>

#include "core/cutting.h"
#include "core/keys.h"
#include "core/window_path.h"

namespace freeflow {

// Checks and translates a scatter list that lies in the ring.
inline Status GatherSegments(const ShardState& shard, QueuePair& qp, const std::byte* list,
                             uint32_t count, uint32_t rights, nic::SendRequest& request,
                             nic::Segment* segments) {
  if (count > qp.capacity.send_segments) return Status::kLocalQpOperation;
  uint64_t length = 0;
  uint16_t used = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const auto entry = CopyOut<abi::ScatterEntry>(list + i * sizeof(abi::ScatterEntry));
    if (entry.value.length == 0) continue;
    if (!TranslateLocal(qp.send.keys, entry, rights, segments[used++])) {
      return Status::kLocalProtection;
    }
    length += entry.value.length;
  }
  if (length > shard.limits.message_bytes) return Status::kLocalLength;
  request.segments = segments;
  request.segment_count = used;
  request.length = static_cast<uint32_t>(length);
  return Status::kSuccess;
}

// The result goes to the first bytes of the list. The NIC gets no more of it than those.
inline Status CheckAtomic(const ShardState& shard, QueuePair& qp, const std::byte* payload,
                          uint32_t count, nic::SendRequest& request, nic::Segment* segments) {
  if (request.flags & send_flag::kInline) return Status::kLocalQpOperation;
  const auto operands = CopyOut<abi::AtomicOperands>(payload).value;
  request.compare_or_add = operands.compare_or_add;
  request.swap = operands.swap;
  const Status status = GatherSegments(shard, qp, payload + sizeof operands, count,
                                       access_flag::kLocalWrite, request, segments);
  if (status != Status::kSuccess) return status;
  if (request.length < kAtomicBytes) return Status::kLocalLength;
  request.length = kAtomicBytes;
  request.segment_count = 0;
  for (uint32_t left = kAtomicBytes; left != 0;) {
    nic::Segment& segment = segments[request.segment_count++];
    segment.length = std::min(segment.length, left);
    left -= segment.length;
  }
  return Status::kSuccess;
}

// Checks the local side of the ring's next entry, and fills in that much of `request`.
inline Status CheckLocalSide(const ShardState& shard, QueuePair& qp,
                             const Unchecked<abi::SendEntry>& unchecked, nic::SendRequest& request,
                             nic::Segment* segments) {
  const abi::SendEntry& entry = unchecked.value;
  if (!IsAmong(entry.opcode, qp.send.opcodes)) return Status::kLocalQpOperation;
  request.id = qp.send.ring.taken();
  request.opcode = entry.opcode;
  request.flags = (entry.flags & send_flag::kAll) | qp.forced_send_flags;
  request.immediate = entry.immediate;
  request.remote_address = entry.remote_address;
  request.remote_key = nic::kNoKey;
  const std::byte* payload = qp.send.ring.Payload(request.id);
  const bool is_inline = (entry.flags & send_flag::kInline) != 0;
  const bool is_read = entry.opcode == Opcode::kRead;
  uint32_t inline_room = qp.capacity.inline_bytes;

  if (entry.opcode > Opcode::kRead) [[unlikely]] {
    if (ChangesWindow(entry.opcode)) return BeginWindowChange(qp, unchecked, request);
    if (IsAtomic(entry.opcode)) {
      return CheckAtomic(shard, qp, payload, entry.count, request, segments);
    }
    if (entry.opcode == Opcode::kAtomicWrite) {
      if (!is_inline || entry.count != kAtomicBytes) return Status::kLocalQpOperation;
      inline_room = kAtomicBytes;
    }
  }
  if (!is_inline) {
    return GatherSegments(shard, qp, payload, entry.count, is_read ? access_flag::kLocalWrite : 0,
                          request, segments);
  }
  if (is_read || entry.count > inline_room) return Status::kLocalQpOperation;
  request.segment_count = 0;
  request.length = entry.count;
  request.inline_bytes = payload;
  return Status::kSuccess;
}

// `request` is in the shard's batch, and needs a receive. It can wait for ever, and a pause must
// then know whether all before it is done (pause.h). The peer's count tells only of messages.
inline void CountMessage(ShardState& shard, QueuePair& qp, nic::SendRequest* request) {
  ++qp.send.messages;
  if (request != shard.send_batch.data() && !ConsumesReceive(request[-1].opcode))
    request[-1].flags |= send_flag::kSignalled;
}

// The opcodes that TakePlainSends() can take with the keys that the QP used last.
inline uint32_t PlainOpcodes(const ShardState& shard, const QueuePair& qp) {
  const SendQueue& send = qp.send;
  if (!send.open || send.keys.epoch != qp.context->region_epoch || qp.capacity.send_segments == 0)
    return 0;
  constexpr uint32_t kSends = 1U << Raw(Opcode::kSend) | 1U << Raw(Opcode::kSendWithImmediate);
  constexpr uint32_t kWrites = 1U << Raw(Opcode::kWrite) | 1U << Raw(Opcode::kWriteWithImmediate);
  const uint32_t reads =
      send.keys.recent->creation.access & access_flag::kLocalWrite ? 1U << Raw(Opcode::kRead) : 0;
  return send.opcodes &
         (qp.keys.remote_epoch == shard.remote_key_epoch ? kSends | kWrites | reads : kSends);
}

// Data may be copied at posting only if no earlier READ or atomic is promised to have landed first.
// A fence promises that to every later request, since requests start in order.
inline uint32_t EagerInlineBytes(const ShardState& shard, SendQueue& send) {
  if (send.last_fenced) [[unlikely]] {
    if (static_cast<int32_t>(*send.last_fenced - send.ring.retired()) >= 0) return 0;
    send.last_fenced.reset();
  }
  return send.keys.recent->memory.loss == nullptr ? shard.eager_inline_bytes : 0;
}

// The short way, for a run of sends with one scatter entry and the keys that the QP used last. It
// stops at any other, sound or not, and leaves that to CheckLocalSide().
//
// Of several in a row, the NIC reports only the last. But a send that needs a receive can wait for
// ever, so the one before it is reported if the program has asked.
[[gnu::noinline]] inline nic::Segment* TakePlainSends(ShardState& shard, QueuePair& qp,
                                                      const Work& most, Work& work,
                                                      nic::Segment* segments) {
  const uint32_t opcodes = PlainOpcodes(shard, qp);
  if (opcodes == 0) return segments;
  const Region& region = *qp.send.keys.recent;
  const uint64_t start = region.creation.address;
  const uint64_t size = region.memory.size;
  const uint32_t inline_bytes = EagerInlineBytes(shard, qp.send);
  const abi::Slots slots = qp.send.ring.slots();
  const uint32_t first = qp.send.ring.taken();
  const uint32_t end = first + (most.requests - work.requests);
  nic::SendRequest* request = &shard.send_batch[work.requests];
  const uint64_t longest = std::min<uint64_t>(shard.limits.message_bytes, PieceBytes(most));
  const uint64_t most_bytes = most.bytes;
  uint64_t bytes = work.bytes;
  uint8_t hidden_flags = 0;
  uint32_t index = first;
  for (; index != end && bytes < most_bytes; ++index, ++request) {
    const auto& slot = slots.At<PlainSend>(index);
    if (abi::LoadAcquire(slot.send.sequence) != index + 1) break;
    const Unchecked<PlainSend> copy = CopyOut<PlainSend>(&slot);
    const auto& [entry, data] = copy.value;
    const uint64_t offset = data.address - start;
    if (!IsAmong(entry.opcode, opcodes) || entry.count != 1 ||
        (entry.flags & (send_flag::kInline | send_flag::kFence)) != 0 || data.key != region.key ||
        data.length - 1 >= longest || offset > size || data.length > size - offset ||
        (entry.remote_key != qp.keys.remote && !IsSend(entry.opcode)))
      break;
    request->id = index;
    request->opcode = entry.opcode;
    request->flags = (entry.flags & send_flag::kAll) | qp.forced_send_flags;
    request->length = data.length;
    request->immediate = entry.immediate;
    request->remote_key = qp.keys.physical;
    request->remote_address = entry.remote_address;
    if (data.length <= inline_bytes && entry.opcode != Opcode::kRead) {
      // This spares the NIC a read of memory.
      request->flags |= send_flag::kInline;
      request->segment_count = 0;
      request->inline_bytes = region.memory.data + offset;
    } else {
      request->segment_count = 1;
      request->segments = segments;
      *segments++ = {data.address, data.length, region.local_key};
      if (entry.opcode == Opcode::kRead) shard.fetched_bytes += data.length;
    }
    bytes += data.length;
    if (ConsumesReceive(entry.opcode)) {
      CountMessage(shard, qp, request);
    } else if (index != first) {
      hidden_flags |= request[-1].flags;
      request[-1].flags &= ~send_flag::kSignalled;
    }
  }
  if (hidden_flags & send_flag::kSignalled) qp.send.unreported_end = index - 1;
  qp.send.ring.TakeUpTo(index);
  work = {bytes, work.requests + (index - first)};
  return segments;
}

inline bool NeedsRemoteKey(const nic::SendRequest& request) {
  return IsSend(request.opcode) ? request.opcode == Opcode::kSendWithInvalidate
                                : request.length != 0;
}

}  // namespace freeflow
