#include "core/datapath/send_batch.h"

#include <algorithm>
#include <bit>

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

// `count` requests of the batch need a receive, from `request` on. One can wait for ever, and a
// pause must then know whether all before it is done (quiescer.h). The peer's count tells only of
// messages.
inline void SendBatch::CountMessages(QueuePair& qp, nic::SendRequest* request, uint32_t count) {
  qp.send.messages += count;
  if (request != requests_.data() && !ConsumesReceive(request[-1].opcode))
    request[-1].flags |= send_flag::kSignalled;
}

// Data may be copied at posting only if no earlier READ or atomic is promised to have landed first.
// A fence promises that to every later request, since requests start in order.
inline uint32_t SendBatch::EagerInlineBytes(SendQueue& send) const {
  if (send.last_fenced) [[unlikely]] {
    if (static_cast<int32_t>(*send.last_fenced - send.ring.retired()) >= 0) return 0;
    send.last_fenced.reset();
  }
  const SharedMemory& memory = send.keys.recent->memory;
  return memory.loss == nullptr && memory.data != nullptr ? eager_inline_bytes_ : 0;
}

template <bool kIsInline, Opcode kOpcode>
bool SendBatch::CanTakeRun(const QueuePair& qp) const {
  const SendQueue& send = qp.send;
  if (!IsSend(kOpcode) && !rkeys_.IsRecentValid(qp)) return false;
  if (!kIsInline && (qp.capacity.send_sges == 0 || send.keys.epoch != qp.context->region_epoch))
    return false;
  return kOpcode != Opcode::kRead ||
         (!kIsInline && IsAmong(kOpcode, send.opcodes) &&
          (send.keys.recent->creation.access & access_flag::kLocalWrite) != 0);
}

// Each word of a WQE is read once. The NIC is not asked to report WRITEs and READs, since a later
// completion implies theirs. But a send that needs a receive can wait for ever, so each of those is
// reported if the program has asked.
template <bool kIsInline, Opcode kOpcode>
Work SendBatch::TakeRun(SendBatch& batch, QueuePair& qp, Work most, uint32_t longest,
                        uint32_t place) {
  constexpr uint8_t kFree = send_flag::kSignalled | send_flag::kSolicited;
  constexpr uint8_t kKept = ConsumesReceive(kOpcode) ? kFree : 0;
  constexpr auto kIgnored = std::bit_cast<uint32_t>(WqeHead{{}, kFree, kIsInline * 0xffff});
  constexpr auto kShape =
      std::bit_cast<uint32_t>(WqeHead{kOpcode, kIsInline * send_flag::kInline, 1});
  if (!batch.CanTakeRun<kIsInline, kOpcode>(qp)) return {};
  SendQueue& send = qp.send;
  const uint32_t eager_bytes =
      kIsInline || kOpcode == Opcode::kRead ? 0 : batch.EagerInlineBytes(send);
  if (kIsInline) longest = qp.capacity.inline_bytes;
  const uint32_t first = send.ring.taken();
  nic::SendRequest* request = &batch.requests_[place];
  uint64_t bytes = 0;
  uint32_t heads = 0;
  const uint32_t end = first + most.requests;
  uint32_t index = first;
  do {
    const auto& [entry, data] = send.ring.slots().At<SingleSgeWqe>(index);
    const auto word = LoadOnce<uint32_t>(&entry.opcode);
    const auto head = std::bit_cast<WqeHead>(word);
    const uint32_t length = kIsInline ? head.count : LoadOnce<uint32_t>(&data.length);
    if ((word | kIgnored) != (kShape | kIgnored) || length - 1 >= longest ||
        (!IsSend(kOpcode) && LoadOnce<VirtualKey>(&entry.rkey) != qp.keys.remote))
      break;
    uint8_t flags = ((head.flags | qp.forced_send_flags) & kKept) | send_flag::kInline;
    uint16_t sge_count = 0;
    if constexpr (kIsInline) {
      request->inline_bytes = reinterpret_cast<const std::byte*>(&data);
    } else {
      const Region& region = *send.keys.recent;
      const auto address = LoadOnce<uint64_t>(&data.address);
      if (LoadOnce<VirtualKey>(&data.key) != region.key || !Covers(region, address, length)) break;
      if (length <= eager_bytes) {
        // This spares the NIC a read of memory.
        request->inline_bytes = region.memory.data + (address - region.creation.address);
      } else {
        flags &= ~send_flag::kInline;
        sge_count = 1;
        request->sges =
            &(batch.single_sges_[index % kMaxRequests] = {address, length, region.lkey});
      }
    }
    request->id = index;
    request->opcode = kOpcode;
    request->flags = flags;
    request->sge_count = sge_count;
    request->length = length;
    request->immediate = LoadOnce<uint32_t>(&entry.immediate);
    request->rkey = qp.keys.physical;
    request->remote_address = LoadOnce<uint64_t>(&entry.remote_address);
    ++request;
    bytes += length;
    heads |= word;
    ++index;
  } while (send.ring.IsWritten(index) && index != end && bytes < most.bytes);
  send.ring.TakeUpTo(index);
  const uint32_t count = index - first;
  if constexpr (ConsumesReceive(kOpcode)) {
    if (count != 0) batch.CountMessages(qp, request - count, count);
  } else if ((std::bit_cast<WqeHead>(heads).flags | qp.forced_send_flags) & send_flag::kSignalled) {
    send.unreported_end = send.ring.taken();
  }
  if (kOpcode == Opcode::kRead) batch.fetched_bytes_ += bytes;
  return {bytes, count};
}

constinit const decltype(SendBatch::kRunTakers) SendBatch::kRunTakers = [] {
  const auto row = []<bool kIsInline> {
    using enum Opcode;
    return std::array{TakeRun<kIsInline, kWrite>, TakeRun<kIsInline, kWriteWithImmediate>,
                      TakeRun<kIsInline, kSend>, TakeRun<kIsInline, kSendWithImmediate>,
                      TakeRun<kIsInline, kRead>};
  };
  return std::array{row.operator()<false>(), row.operator()<true>()};
}();

Work SendBatch::TakeBatch(QueuePair& qp, const Work& allowance, uint64_t chunk_bytes) {
  SendQueue& send = qp.send;
  const uint32_t most =
      std::min({allowance.requests, kMaxRequests, send.depth - send.ring.in_flight()});
  const auto longest =
      static_cast<uint32_t>(std::min<uint64_t>(chunk_bytes, runtime_.limits().message_bytes));
  nic::Sge* sges = sges_.data();
  Work work;
  while (work.requests < most && work.bytes < allowance.bytes && send.ring.HasNext()) {
    const Work run = send.open ? TakeAlike(qp, {allowance.bytes - work.bytes, most - work.requests},
                                           longest, work.requests)
                               : Work{};
    work = {work.bytes + run.bytes, work.requests + run.requests};
    if (run.requests != 0) continue;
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
    if (ConsumesReceive(request.opcode)) CountMessages(qp, &request, 1);
    if (request.opcode == Opcode::kRead) fetched_bytes_ += request.length;
    sges += request.sge_count;
    work.bytes += request.length;
    ++work.requests;
    if (send.window_change) break;
  }
  return work;
}

const nic::SendRequest* SendBatch::CheckNext(QueuePair& qp) {
  nic::SendRequest& request = requests_[0];
  const Unchecked<abi::SendWqe> entry = qp.send.ring.Copy(qp.send.ring.taken());
  qp.send.failure = CheckWqe(qp, entry, request, sges_.data());
  const bool is_ready =
      qp.send.failure == Status::kSuccess &&
      (!NeedsRkey(request) || rkeys_.TranslateRkey(qp, entry.value.rkey, request.rkey));
  return is_ready ? &request : nullptr;
}

Work SendBatch::TakeNextChunk(SendQueue& send, uint64_t chunk_bytes) {
  return TakeChunk(runtime_.capabilities(), send, chunk_bytes, requests_[0], sges_.data());
}

}  // namespace freeflow
