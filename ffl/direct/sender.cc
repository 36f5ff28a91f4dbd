#include "ffl/direct/sender.h"

#include "ffl/runtime/clock.h"

namespace freeflow::ffl::direct {
namespace {

using Outcome = PeerQp::Outcome;

// With nothing retired for so long, the router's request waits for something.
constexpr int64_t kTimeWithoutProgress = kMillisecond;
constexpr uint32_t kLeastPostsBetweenWaits = 16;
constexpr uint32_t kMostPostsBetweenWaits = 16384;
// A receiver that is only a little behind saves the message its way through the router.
constexpr int kRetries = 256;
constexpr int kRetriesPerYield = 128;
// No such opcode exists, so the router fails the request and its QP.
constexpr Opcode kFailing{0xff};

void Add(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

// The library has written the entry itself, so its counts are within the QP's capacity.
[[gnu::always_inline]] inline bool Sender::Gather(abi::SendWqe& entry, nic::SendRequest& request,
                                                  engine::Buffer* buffers) const {
  request.opcode = entry.opcode;
  request.flags = entry.flags;
  request.immediate = entry.immediate;
  request.rkey = PhysicalKey{Raw(entry.rkey)};
  request.remote_address = entry.remote_address;
  std::byte* payload = abi::PayloadOf(entry);
  if (entry.opcode > Opcode::kRead) [[unlikely]] {
    if (!IsAtomic(entry.opcode) && entry.opcode != Opcode::kAtomicWrite) return false;
    if (IsAtomic(entry.opcode)) {
      const auto& operands = *reinterpret_cast<const abi::AtomicOperands*>(payload);
      request.compare_or_add = operands.compare_or_add;
      request.swap = operands.swap;
      payload += sizeof operands;
    }
  }
  uint64_t length = entry.count;
  if (entry.flags & send_flag::kInline) {
    buffers[0] = {payload, entry.count};
  } else {
    const uint32_t rights = Fetches(entry.opcode) ? access_flag::kLocalWrite : 0;
    length = 0;
    for (const abi::Sge& sge : std::span(reinterpret_cast<const abi::Sge*>(payload), entry.count)) {
      if (sge.length == 0) continue;
      *buffers = of_.regions.Resolve(of_.pd, sge, rights);
      if (buffers++->data == nullptr) return false;
      length += sge.length;
    }
  }
  request.length = entry.opcode > Opcode::kRead ? kAtomicBytes : length;
  return length <= of_.longest_message && length >= request.length;
}

[[gnu::noinline]] bool Sender::Link() {
  const abi::DirectRoute& route = of_.header.route;
  const uint64_t ticket = route.ticket;
  const uint64_t name = route.peer_export;
  const uint32_t inlet = route.peer_inlet;
  if (ticket == 0 || route.ticket != ticket) return false;
  std::shared_ptr<Peer> peer = of_.context.FindPeer(name, of_.handle);
  return peer && peer_.Open(std::move(peer), inlet, ticket);
}

// Otherwise a program that keeps its queue full would stay on the routed path for ever.
bool Sender::AwaitRouter() {
  if (posts_until_wait_ != 0) {
    --posts_until_wait_;
    return false;
  }
  const uint64_t carried = of_.header.carried.requests;
  const bool has_paid =
      carried - std::exchange(carried_at_wait_, carried) > kLeastPostsBetweenWaits;
  posts_until_wait_ = posts_between_waits_ = std::clamp(
      has_paid ? 0 : 2 * posts_between_waits_, kLeastPostsBetweenWaits, kMostPostsBetweenWaits);
  of_.context.AlertRouter(of_.header, of_.handle);
  int64_t deadline = 0;
  for (uint32_t left = UINT32_MAX; left != 0; Syscall(SYS_sched_yield)) {
    const uint32_t before = std::exchange(left, of_.ring.CountUnfinished());
    if (left != before) deadline = NowNanoseconds() + kTimeWithoutProgress;
    if (left != 0 && NowNanoseconds() > deadline) return false;
  }
  return true;
}

[[gnu::noinline]] bool Sender::TakeOverFromRouter() {
  if ((of_.ring.CountUnfinished() != 0 && !AwaitRouter()) || !of_.cq.Harvest()) return false;
  settled_end_ = of_.ring.produced();
  // One of those may have failed.
  return of_.header.route.ticket == peer_.ticket();
}

[[gnu::noinline]] Outcome Sender::Retry(const nic::SendRequest& request,
                                        const engine::Buffer* buffers) {
  Outcome outcome = Outcome::kNotYet;
  for (int i = 1; i <= kRetries && outcome == Outcome::kNotYet; ++i) {
    i % kRetriesPerYield == 0 ? static_cast<void>(Syscall(SYS_sched_yield)) : RelaxProcessor();
    outcome = peer_.Execute(request, buffers);
  }
  return outcome;
}

[[gnu::always_inline]] inline void Sender::Complete(const nic::SendRequest& request,
                                                    uint64_t request_id, bool is_signalled) {
  Add(of_.header.carried.requests, 1);
  Add(of_.header.carried.bytes, request.length);
  if (!is_signalled) return;
  owes_event_ |= of_.cq.Add({.request_id = request_id,
                             .opcode = Raw(CompletionOpcodeOf(request.opcode)),
                             .length = request.length,
                             .qpn = of_.qpn,
                             .source_qpn = peer_qpn_});
}

bool Sender::Send(abi::SendWqe& entry) {
  if (is_in_doubt_) [[unlikely]] {
    is_in_doubt_ = false;
    entry.opcode = kFailing;
    return false;
  }
  const uint64_t ticket = of_.header.route.ticket.load(std::memory_order_acquire);
  if (ticket == 0 || (ticket != peer_.ticket() && !Link())) return false;
  nic::SendRequest request;
  engine::Buffers buffers;
  const bool is_signalled = of_.signal_all || (entry.flags & send_flag::kSignalled) != 0;
  if (!Gather(entry, request, buffers.data()) ||
      (of_.ring.produced() != settled_end_ && !TakeOverFromRouter()) ||
      (is_signalled && !of_.cq.HasRoom()))
    return false;
  Outcome outcome = peer_.Execute(request, buffers.data());
  if (outcome != Outcome::kDone) [[unlikely]] {
    if (outcome == Outcome::kNotYet) outcome = Retry(request, buffers.data());
    if (outcome == Outcome::kInDoubt) entry.opcode = kFailing;
    if (outcome != Outcome::kDone) return false;
  }
  Complete(request, entry.request_id, is_signalled);
  return true;
}

[[gnu::always_inline]] inline bool Sender::TryPlain(const ibv_send_wr& work) {
  if (work.opcode != IBV_WR_RDMA_WRITE || work.num_sge != 1) return false;
  const abi::Sge sge{work.sg_list->addr, work.sg_list->length, VirtualKey{work.sg_list->lkey}};
  engine::Buffer buffer{};
  if (work.send_flags & IBV_SEND_INLINE) {
    if (sge.length <= of_.capacity.inline_bytes)
      buffer = {PointerTo<std::byte>(sge.address), sge.length};
  } else if (of_.capacity.send_sges != 0 && sge.length <= of_.longest_message) {
    buffer = of_.regions.Resolve(of_.pd, sge, 0);
  }
  const bool is_signalled = of_.signal_all || (work.send_flags & IBV_SEND_SIGNALED) != 0;
  if (buffer.data == nullptr || (is_signalled && !of_.cq.HasRoom())) return false;
  nic::SendRequest request;  // to zero the rest would take a tenth of the time
  request.opcode = Opcode::kWrite;
  request.length = sge.length;
  request.rkey = PhysicalKey{work.wr.rdma.rkey};
  request.remote_address = work.wr.rdma.remote_addr;
  if (const Outcome outcome = peer_.Execute(request, &buffer); outcome != Outcome::kDone) {
    is_in_doubt_ = outcome == Outcome::kInDoubt;
    return false;
  }
  Complete(request, work.wr_id, is_signalled);
  return true;
}

ibv_send_wr* Sender::WritePlain(ibv_send_wr* requests) {
  const uint64_t ticket = of_.header.route.ticket.load(std::memory_order_acquire);
  if (ticket == 0 || ticket != peer_.ticket() || of_.ring.produced() != settled_end_)
    return requests;
  while (requests != nullptr && TryPlain(*requests)) requests = requests->next;
  return requests;
}

}  // namespace freeflow::ffl::direct
