#include "core/datapath/send_batch.h"

#include <algorithm>

#include "core/datapath/segmentation.h"
#include "core/datapath/windows.h"
#include "core/device/keys.h"

namespace freeflow {
namespace {

bool NeedsRkey(const nic::SendRequest& request) {
  return IsSend(request.opcode) ? request.opcode == Opcode::kSendWithInvalidate
                                : request.length != 0;
}

}  // namespace

SendBatch::SendBatch(Runtime& runtime, RkeyCache& rkeys) : runtime_(runtime), rkeys_(rkeys) {}

// Checks and translates an SGE list that lies in the ring.
inline Status SendBatch::GatherSges(QueuePair& qp, const std::byte* list, uint32_t count,
                                    uint32_t rights, nic::SendRequest& request,
                                    nic::Sge* sges) const {
  if (count > qp.capacity.send_sges) return Status::kLocalQpOperation;
  uint64_t length = 0;
  uint16_t used = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const auto entry = CopyOut<abi::Sge>(list + i * sizeof(abi::Sge));
    if (entry.value.length == 0) continue;
    if (!TranslateSge(qp.send.keys, entry, rights, sges[used++])) {
      return Status::kLocalProtection;
    }
    length += entry.value.length;
  }
  if (length > runtime_.limits().message_bytes) return Status::kLocalLength;
  request.sges = sges;
  request.sge_count = used;
  request.length = static_cast<uint32_t>(length);
  return Status::kSuccess;
}

// The result goes to the first bytes of the list. The NIC gets no more of it than those.
inline Status SendBatch::CheckAtomic(QueuePair& qp, const std::byte* payload, uint32_t count,
                                     nic::SendRequest& request, nic::Sge* sges) const {
  if (request.flags & send_flag::kInline) return Status::kLocalQpOperation;
  const auto operands = CopyOut<abi::AtomicOperands>(payload).value;
  request.compare_or_add = operands.compare_or_add;
  request.swap = operands.swap;
  const Status status =
      GatherSges(qp, payload + sizeof operands, count, access_flag::kLocalWrite, request, sges);
  if (status != Status::kSuccess) return status;
  if (request.length < kAtomicBytes) return Status::kLocalLength;
  request.length = kAtomicBytes;
  request.sge_count = 0;
  for (uint32_t left = kAtomicBytes; left != 0;) {
    nic::Sge& sge = sges[request.sge_count++];
    sge.length = std::min(sge.length, left);
    left -= sge.length;
  }
  return Status::kSuccess;
}

// Checks the local side of the ring's next entry, and fills in that much of `request`.
inline Status SendBatch::CheckWqe(QueuePair& qp, const Unchecked<abi::SendWqe>& unchecked,
                                  nic::SendRequest& request, nic::Sge* sges) const {
  const abi::SendWqe& entry = unchecked.value;
  if (!IsAmong(entry.opcode, qp.send.opcodes)) return Status::kLocalQpOperation;
  request.id = qp.send.ring.taken();
  request.opcode = entry.opcode;
  request.flags = (entry.flags & send_flag::kAll) | qp.forced_send_flags;
  request.immediate = entry.immediate;
  request.remote_address = entry.remote_address;
  request.rkey = nic::kNoKey;
  const std::byte* payload = qp.send.ring.Payload(request.id);
  const bool is_inline = (entry.flags & send_flag::kInline) != 0;
  const bool is_read = entry.opcode == Opcode::kRead;
  uint32_t inline_room = qp.capacity.inline_bytes;

  if (entry.opcode > Opcode::kRead) [[unlikely]] {
    if (ChangesWindow(entry.opcode)) return BeginWindowChange(qp, unchecked, request);
    if (IsAtomic(entry.opcode)) {
      return CheckAtomic(qp, payload, entry.count, request, sges);
    }
    if (entry.opcode == Opcode::kAtomicWrite) {
      if (!is_inline || entry.count != kAtomicBytes) return Status::kLocalQpOperation;
      inline_room = kAtomicBytes;
    }
  }
  if (!is_inline) {
    return GatherSges(qp, payload, entry.count, is_read ? access_flag::kLocalWrite : 0, request,
                      sges);
  }
  if (is_read || entry.count > inline_room) return Status::kLocalQpOperation;
  request.sge_count = 0;
  request.length = entry.count;
  request.inline_bytes = payload;
  return Status::kSuccess;
}

// `request` is in the batch, and needs a receive. It can wait for ever, and a pause must
// then know whether all before it is done (quiescer.h). The peer's count tells only of messages.
inline void SendBatch::CountMessage(QueuePair& qp, nic::SendRequest* request) {
  ++qp.send.messages;
  if (request != requests_.data() && !ConsumesReceive(request[-1].opcode))
    request[-1].flags |= send_flag::kSignalled;
}

// The opcodes that TakeSingleSgeWqes() can take with the keys that the QP used last.
inline uint32_t SendBatch::SingleSgeOpcodes(const QueuePair& qp) const {
  const SendQueue& send = qp.send;
  if (!send.open || send.keys.epoch != qp.context->region_epoch || qp.capacity.send_sges == 0)
    return 0;
  constexpr uint32_t kSends = 1U << Raw(Opcode::kSend) | 1U << Raw(Opcode::kSendWithImmediate);
  constexpr uint32_t kWrites = 1U << Raw(Opcode::kWrite) | 1U << Raw(Opcode::kWriteWithImmediate);
  const uint32_t reads =
      send.keys.recent->creation.access & access_flag::kLocalWrite ? 1U << Raw(Opcode::kRead) : 0;
  return send.opcodes & (rkeys_.IsRecentValid(qp) ? kSends | kWrites | reads : kSends);
}

// Data may be copied at posting only if no earlier READ or atomic is promised to have landed first.
// A fence promises that to every later request, since requests start in order.
inline uint32_t SendBatch::EagerInlineBytes(SendQueue& send) const {
  if (send.last_fenced) [[unlikely]] {
    if (static_cast<int32_t>(*send.last_fenced - send.ring.retired()) >= 0) return 0;
    send.last_fenced.reset();
  }
  const SharedMemory& memory = send.keys.recent->memory;
  return memory.loss == nullptr && !memory.dma_buf ? eager_inline_bytes_ : 0;
}

// The short way, for a run of sends with one SGE and the keys that the QP used last. It
// stops at any other, sound or not, and leaves that to CheckWqe().
//
// Of several in a row, the NIC reports only the last. But a send that needs a receive can wait for
// ever, so the one before it is reported if the program has asked.
[[gnu::noinline]] nic::Sge* SendBatch::TakeSingleSgeWqes(QueuePair& qp, const Work& most,
                                                         uint64_t chunk_bytes, Work& work,
                                                         nic::Sge* sges) {
  const uint32_t opcodes = SingleSgeOpcodes(qp);
  if (opcodes == 0) return sges;
  const Region& region = *qp.send.keys.recent;
  const uint64_t start = region.creation.address;
  const uint64_t size = region.memory.size;
  const uint32_t inline_bytes = EagerInlineBytes(qp.send);
  const abi::Slots slots = qp.send.ring.slots();
  const uint32_t first = qp.send.ring.taken();
  const uint32_t end = first + (most.requests - work.requests);
  nic::SendRequest* request = &requests_[work.requests];
  const uint64_t longest = std::min<uint64_t>(runtime_.limits().message_bytes, chunk_bytes);
  const uint64_t most_bytes = most.bytes;
  uint64_t bytes = work.bytes;
  uint8_t hidden_flags = 0;
  uint32_t index = first;
  for (; index != end && bytes < most_bytes; ++index, ++request) {
    const auto& slot = slots.At<SingleSgeWqe>(index);
    if (abi::LoadAcquire(slot.send.sequence) != index + 1) break;
    const Unchecked<SingleSgeWqe> copy = CopyOut<SingleSgeWqe>(&slot);
    const auto& [entry, data] = copy.value;
    const uint64_t offset = data.address - start;
    if (!IsAmong(entry.opcode, opcodes) || entry.count != 1 ||
        (entry.flags & (send_flag::kInline | send_flag::kFence)) != 0 || data.key != region.key ||
        data.length - 1 >= longest || offset > size || data.length > size - offset ||
        (entry.rkey != qp.keys.remote && !IsSend(entry.opcode)))
      break;
    request->id = index;
    request->opcode = entry.opcode;
    request->flags = (entry.flags & send_flag::kAll) | qp.forced_send_flags;
    request->length = data.length;
    request->immediate = entry.immediate;
    request->rkey = qp.keys.physical;
    request->remote_address = entry.remote_address;
    if (data.length <= inline_bytes && entry.opcode != Opcode::kRead) {
      // This spares the NIC a read of memory.
      request->flags |= send_flag::kInline;
      request->sge_count = 0;
      request->inline_bytes = region.memory.data + offset;
    } else {
      request->sge_count = 1;
      request->sges = sges;
      *sges++ = {data.address, data.length, region.lkey};
      if (entry.opcode == Opcode::kRead) fetched_bytes_ += data.length;
    }
    bytes += data.length;
    if (ConsumesReceive(entry.opcode)) {
      CountMessage(qp, request);
    } else if (index != first) {
      hidden_flags |= request[-1].flags;
      request[-1].flags &= ~send_flag::kSignalled;
    }
  }
  if (hidden_flags & send_flag::kSignalled) qp.send.unreported_end = index - 1;
  qp.send.ring.TakeUpTo(index);
  work = {bytes, work.requests + (index - first)};
  return sges;
}

Work SendBatch::TakeBatch(QueuePair& qp, const Work& allowance, uint64_t chunk_bytes) {
  SendQueue& send = qp.send;
  const uint32_t most =
      std::min({allowance.requests, kMaxRequests, send.depth - send.ring.in_flight()});
  nic::Sge* sges = sges_.data();
  Work work;
  for (;;) {
    sges = TakeSingleSgeWqes(qp, {allowance.bytes, most}, chunk_bytes, work, sges);
    if (work.requests == most || work.bytes >= allowance.bytes || !send.ring.HasNext()) break;
    nic::SendRequest& request = requests_[work.requests];
    const Unchecked<abi::SendWqe> entry = send.ring.Copy(send.ring.taken());
    if (!send.open && !ChangesWindow(entry.value.opcode)) break;
    send.failure = CheckWqe(qp, entry, request, sges);
    if (send.failure != Status::kSuccess) break;
    if (NeedsRkey(request) && !rkeys_.TranslateRkey(qp, entry.value.rkey, request.rkey)) {
      break;
    }
    if (request.flags & send_flag::kFence) send.last_fenced = request.id;
    if (request.length > chunk_bytes && CanSegment(runtime_.capabilities(), qp, request)) {
      if (work.requests != 0) break;
      send.ring.Take();
      send.messages += ConsumesReceive(request.opcode);
      BeginSegmentation(send, request);
      break;
    }
    send.ring.Take();
    if (ConsumesReceive(request.opcode)) CountMessage(qp, &request);
    if (request.opcode == Opcode::kRead) fetched_bytes_ += request.length;
    sges += request.sge_count;
    work.bytes += request.length;
    ++work.requests;
    if (send.window_change) break;
  }
  return work;
}

Work SendBatch::TakeNextChunk(SendQueue& send, uint64_t chunk_bytes) {
  return TakeChunk(runtime_.capabilities(), send, chunk_bytes, requests_[0], sges_.data());
}

}  // namespace freeflow
