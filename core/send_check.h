// Turns an entry of a connected QP's send ring, which may hold anything, into a request for the
// NIC. It is in a header so that the loop in send_path.cc has it inline.
#pragma once

#include <algorithm>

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

// Spares the NIC a read of memory. `region` holds the request's one segment.
inline void MakeInline(const Region& region, nic::SendRequest& request) {
  // A fenced request may carry what a READ before it has yet to fetch.
  if (region.memory.loss != nullptr || (request.flags & send_flag::kFence) != 0) return;
  request.flags |= send_flag::kInline;
  request.inline_bytes = region.memory.data + (request.segments->address - region.creation.address);
  request.segment_count = 0;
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
    const Status status = GatherSegments(shard, qp, payload, entry.count,
                                         is_read ? access_flag::kLocalWrite : 0, request, segments);
    if (status == Status::kSuccess && request.length <= shard.eager_inline_bytes &&
        request.segment_count == 1 && !is_read)
      MakeInline(*qp.send.keys.recent, request);
    return status;
  }
  if (is_read || entry.count > inline_room) return Status::kLocalQpOperation;
  request.segment_count = 0;
  request.length = entry.count;
  request.inline_bytes = payload;
  return Status::kSuccess;
}

inline bool NeedsRemoteKey(const nic::SendRequest& request) {
  return IsSend(request.opcode) ? request.opcode == Opcode::kSendWithInvalidate
                                : request.length != 0;
}

}  // namespace freeflow
