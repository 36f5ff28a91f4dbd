#include "ffl/datapath/data_path.h"

#include <cerrno>
#include <chrono>
#include <utility>

namespace freeflow::ffl {
namespace {

// The router has read these slots since the last lap, so writing them would have to wait.
constexpr uint32_t kPrefetchAhead = 4;
// While the router sleeps and nothing is known of the cores, in case this one is short.
constexpr uint32_t kEmptyPollsPerYield = 256;
constexpr uint32_t kEmptyPollsPerNap = 32;
// One empty poll is no wait: a program drains a CQ before it acts, and it may have several.
constexpr uint32_t kEmptyPollsOfAWait = 4;

// Since this thread last took a completion or yielded.
[[gnu::tls_model("initial-exec")]] thread_local uint32_t empty_polls_in_a_row = 0;
[[gnu::tls_model("initial-exec")]] thread_local uint32_t direct_polls_per_yield = 1;

// The router sleeps while requests go direct, so its hints are stale. But a yield that takes long
// shows that another thread wants this core.
[[gnu::noinline]] void YieldOnDirectPath() {
  constexpr std::chrono::nanoseconds kLongYield{1500};
  constexpr uint32_t kMostPollsPerYield = 2048;
  const auto before = std::chrono::steady_clock::now();
  Syscall(SYS_sched_yield);
  empty_polls_in_a_row = 0;
  direct_polls_per_yield = std::chrono::steady_clock::now() - before > kLongYield
                               ? kEmptyPollsOfAWait
                               : std::min(2 * direct_polls_per_yield, kMostPollsPerYield);
}

[[gnu::always_inline]] inline int WriteData(const Qp& qp, abi::SendWqe& entry, std::byte* data,
                                            const ibv_send_wr& request) {
  const auto count = static_cast<size_t>(request.num_sge);
  if (Fetches(entry.opcode)) entry.flags &= ~send_flag::kInline;
  if ((entry.flags & send_flag::kInline) == 0) {
    return SetScatterList(qp, entry, data, request.sg_list, count) ? 0 : EINVAL;
  }
  if (count > abi::kMaxInlineBytes) return EINVAL;
  entry.count = 0;
  for (size_t i = 0; i < count; ++i) {
    const ibv_sge& part = request.sg_list[i];
    if (!AppendInline(qp, entry, data, PointerTo<void>(part.addr), part.length)) return EINVAL;
  }
  return 0;
}

[[gnu::noinline]] int WriteWithOperands(const Qp& qp, abi::SendWqe& entry,
                                        const ibv_send_wr& request) {
  if (qp.type == QpType::kUd) {
    if (request.opcode > IBV_WR_SEND_WITH_INV || request.opcode == IBV_WR_BIND_MW) return EINVAL;
    if (!IsAmong(entry.opcode, OpcodesOf(qp.type))) return 0;  // it fails at the router
    const auto& to = request.wr.ud;
    if (to.ah == nullptr) return EINVAL;
    return WriteData(qp, entry, SetDestination(qp, entry, *to.ah, to.remote_qpn, to.remote_qkey),
                     request);
  }
  switch (request.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD: {
      entry.rkey = VirtualKey{request.wr.atomic.rkey};
      const abi::AtomicOperands operands{request.wr.atomic.compare_add, request.wr.atomic.swap};
      return WriteData(qp, entry, SetOperands(entry, operands), request);
    }
    case IBV_WR_BIND_MW:
      if (request.num_sge != 0 || request.bind_mw.mw == nullptr) return EINVAL;
      SetBinding(entry, *request.bind_mw.mw, request.bind_mw.rkey, request.bind_mw.bind_info);
      return 0;
    case IBV_WR_LOCAL_INV:
    case IBV_WR_SEND_WITH_INV:
      entry.rkey = VirtualKey{request.invalidate_rkey};
      return WriteData(qp, entry, abi::PayloadOf(entry), request);
    default:
      return EINVAL;
  }
}

// For a strong fence, UCX reads 8 bytes at address 0 of a region that it makes only on a ConnectX.
// Elsewhere it sends its mark for "no key" all the same (uct_rc_verbs_ep_flush_remote). An empty
// READ is the flush that it wants.
[[gnu::always_inline]] inline bool IsFlushOfUcx(const ibv_send_wr& request) {
  constexpr uint32_t kNoFlushKey = 0xff;
  return request.wr.rdma.rkey == kNoFlushKey && request.opcode == IBV_WR_RDMA_READ &&
         request.wr.rdma.remote_addr == 0;
}

// A routed context has functions of its own, which never ask about a direct path.
template <bool kIsRouted>
[[gnu::always_inline]] inline int WriteSend(Qp& qp, const ibv_send_wr& request) {
  abi::SendWqe* entry = qp.sends.Reserve();
  if (entry == nullptr) return ENOMEM;
  entry->opcode = static_cast<Opcode>(request.opcode);
  entry->flags = request.send_flags & send_flag::kAll;
  entry->request_id = request.wr_id;
  entry->remote_address = request.wr.rdma.remote_addr;
  entry->rkey = VirtualKey{request.wr.rdma.rkey};
  entry->immediate = request.imm_data;
  const int error = request.opcode > IBV_WR_RDMA_READ || qp.type == QpType::kUd
                        ? WriteWithOperands(qp, *entry, request)
                        : WriteData(qp, *entry, abi::PayloadOf(*entry), request);
  if (IsFlushOfUcx(request)) [[unlikely]]
    entry->count = 0;
  if (error != 0 || (!kIsRouted && SendDirectly(qp, *entry))) return error;
  qp.sends.Publish();
  if (const abi::SendWqe* later = qp.sends.KnownFree(kPrefetchAhead)) __builtin_prefetch(later, 1);
  return 0;
}

int WriteReceiveTo(auto& ring, uint32_t sges, const ibv_recv_wr& request,
                   std::optional<uint32_t>& end) {
  abi::ReceiveWqe* entry = ring.Reserve();
  if (entry == nullptr) return ENOMEM;
  const auto count = static_cast<uint32_t>(request.num_sge);
  if (count > sges) return EINVAL;
  entry->count = count;
  entry->request_id = request.wr_id;
  WriteScatterList(abi::PayloadOf(*entry), request.sg_list, count);
  ring.Publish();
  end = ring.produced();
  return 0;
}

// `queue` is a QP or an SRQ.
int WriteReceive(auto& queue, uint32_t sges, const ibv_recv_wr& request,
                 std::optional<uint32_t>& end) {
  return queue.offers != nullptr && queue.offers->is_open()
             ? WriteReceiveTo(*queue.offers, sges, request, end)
             : WriteReceiveTo(queue.receives, sges, request, end);
}

// Posts the list up to its first bad request.
template <typename Request, typename Write>
[[gnu::always_inline]] inline int PostList(Request* request, Request** bad, Write write) {
  for (; request != nullptr; request = request->next) {
    if (const int error = write(*request)) {
      if (bad != nullptr) *bad = request;
      return error;
    }
  }
  return 0;
}

template <bool kIsRouted>
[[gnu::always_inline]] inline int WriteSends(Qp& qp, ibv_send_wr* requests, ibv_send_wr** bad) {
  return PostList(requests, bad, [&](const ibv_send_wr& request) {
    return TakesSends(qp) ? WriteSend<kIsRouted>(qp, request) : EINVAL;
  });
}

int PostSend(ibv_qp* program_qp, ibv_send_wr* requests, ibv_send_wr** bad) {
  Qp& qp = queue_pairs.Of(program_qp);
  qp.send_lock.lock();
  const uint32_t start = qp.sends.produced();
  const int error = WriteSends<true>(qp, requests, bad);
  const bool has_published = qp.sends.produced() != start;
  qp.send_lock.unlock();
  if (has_published) RingForSends(qp);
  return error;
}

[[gnu::noinline]] int PostRestAndUnlock(Qp& qp, ibv_send_wr* requests, ibv_send_wr** bad) {
  const uint32_t start = qp.sends.produced();
  const int error = WriteSends<false>(qp, requests, bad);
  UnlockSends(qp, start);
  return error;
}

int PostSendToPeer(ibv_qp* program_qp, ibv_send_wr* requests, ibv_send_wr** bad) {
  Qp& qp = queue_pairs.Of(program_qp);
  qp.send_lock.lock();
  if (qp.direct == nullptr) return PostRestAndUnlock(qp, requests, bad);
  requests = qp.direct->sender.WritePlain(requests);
  if (requests != nullptr || qp.direct->sender.owes_event())
    return PostRestAndUnlock(qp, requests, bad);
  qp.send_lock.unlock();
  return 0;
}

int PostSendOnCard(ibv_qp* program_qp, ibv_send_wr* requests, ibv_send_wr** bad) {
  Qp& qp = queue_pairs.Of(program_qp);
  qp.send_lock.lock();
  if (qp.lent != nullptr && requests != nullptr) requests = qp.lent->PostPlain(requests);
  if (requests != nullptr) return PostRestAndUnlock(qp, requests, bad);
  qp.send_lock.unlock();
  return 0;
}

[[gnu::noinline]] void AwaitReceives(const Context& context, const abi::QpHeader& header,
                                     uint32_t end) {
  while (abi::MustAwaitReceives(header, end) && !context.router_gone) {
    NoteCpu(*context.page);
    if (abi::ClaimOwedWakeUp(*context.page)) context.WakeRouter();
    const bool has_own_core =
        context.page->crowded == 0 && context.page->router_state == abi::RouterState::kPolling;
    has_own_core ? RelaxProcessor() : static_cast<void>(Syscall(SYS_sched_yield));
  }
}

// `end` is the ring's index after the new receives.
inline void RingForReceives(const Context& context, const abi::QpHeader& header, uint32_t doorbell,
                            uint32_t end) {
  if (abi::AnnounceReceives(*context.page, header, doorbell)) context.WakeRouter();
  if (abi::MustAwaitReceives(header, end)) AwaitReceives(context, header, end);
}

int PostReceive(ibv_qp* program_qp, ibv_recv_wr* requests, ibv_recv_wr** bad) {
  Qp& qp = queue_pairs.Of(program_qp);
  std::optional<uint32_t> end;
  qp.receive_lock.lock();
  const int error = PostList(requests, bad, [&](const ibv_recv_wr& request) {
    if (qp.state.load(std::memory_order_relaxed) == QpState::kReset || qp.has_srq) return EINVAL;
    return WriteReceive(qp, qp.capacity.receive_sges, request, end);
  });
  if (end && qp.lent != nullptr && qp.lent->PostReceives()) end.reset();
  qp.receive_lock.unlock();
  if (end) RingForReceives(*qp.context, *qp.header, abi::DoorbellOf(qp.handle), *end);
  if (qp.context->router_gone.load(std::memory_order_relaxed)) FlushAfterRouter(qp);
  return error;
}

int PostSharedReceive(ibv_srq* program_srq, ibv_recv_wr* requests, ibv_recv_wr** bad) {
  Srq& srq = shared_queues.Of(program_srq);
  std::optional<uint32_t> end;
  srq.lock.lock();
  const int error = PostList(requests, bad, [&](const ibv_recv_wr& request) {
    return WriteReceive(srq, srq.sges, request, end);
  });
  srq.lock.unlock();
  if (end) RingForReceives(*srq.context, *srq.header, abi::DoorbellOf(srq.handle), *end);
  return error;
}

// For type 1. If the bind then fails, the program puts the old key back.
int BindWindow(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) return errno = EINVAL;
  ibv_send_wr request{
      .wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info};
  if (const int error = qp->context->ops.post_send(qp, &request, nullptr)) return errno = error;
  window->rkey = request.bind_mw.rkey;
  return 0;
}

int PollCq(ibv_cq* program_cq, int most, ibv_wc* completions) {
  Cq& cq = completion_queues.Of(program_cq);
  int count = 0;
  cq.lock.lock();
  for (const abi::WorkCompletion* next = nullptr;
       count < most && (next = cq.ring.Peek()) != nullptr;) {
    std::memcpy(&completions[count++], next, sizeof(ibv_wc));
    cq.ring.Take();
  }
  if (count != 0) cq.ring.Release();
  cq.lock.unlock();
  count == 0 ? OnEmptyPoll(cq) : OnFruitfulPoll();
  return count;
}

int PollCqOfPeers(ibv_cq* program_cq, int most, ibv_wc* completions) {
  Cq& cq = completion_queues.Of(program_cq);
  if (cq.direct == nullptr || most <= 0) return PollCq(program_cq, most, completions);
  const int count = cq.direct->Poll(
      {reinterpret_cast<abi::WorkCompletion*>(completions), static_cast<uint32_t>(most)});
  count == 0 ? OnEmptyPoll(cq) : OnFruitfulPoll();
  return count;
}

int PollCqOnCard(ibv_cq* program_cq, int most, ibv_wc* completions) {
  Cq& cq = completion_queues.Of(program_cq);
  if (most <= 0) return 0;
  const int count = cq.direct->Poll<card::LentCq>(
      {reinterpret_cast<abi::WorkCompletion*>(completions), static_cast<uint32_t>(most)});
  count == 0 ? OnEmptyPoll(cq) : OnFruitfulPoll();
  return count;
}

// UCX drains a CQ, arms it and sleeps without polling again. It counts on an event for a
// completion that came in between.
void RaiseEventIfNotEmpty(Cq& cq) {
  if (cq.direct != nullptr) return cq.direct->RaiseEventIfNotEmpty();
  cq.lock.lock();
  const bool is_empty = cq.ring.Peek() == nullptr;
  cq.lock.unlock();
  if (!is_empty && cq.header->armed.exchange(0) != 0) RaiseCompletionEvent(cq);
}

int RequestNotification(ibv_cq* program_cq, int solicited_only) {
  Cq& cq = completion_queues.Of(program_cq);
  // An event that the last request has earned must not use up this one.
  if (cq.direct != nullptr) cq.direct->RaiseEarnedEvent();
  const uint32_t bits = solicited_only != 0 ? abi::kArmedForSolicited : abi::kArmedForAny;
  cq.header->armed.fetch_or(bits);
  if (cq.direct != nullptr) cq.direct->Arm(bits);
  if (cq.was_drained_unarmed.exchange(false) && solicited_only == 0) RaiseEventIfNotEmpty(cq);
  return 0;
}

}  // namespace

void OnFruitfulPoll() { empty_polls_in_a_row = 0; }

void OnEmptyPoll(Cq& cq) {
  abi::DoorbellPage& page = *cq.context->page;
  if (cq.owes_flushes.load(std::memory_order_relaxed)) FlushAfterRouter(cq);
  if (cq.channel) {
    cq.was_drained_unarmed.store(cq.header->armed.load(std::memory_order_relaxed) == 0,
                                 std::memory_order_relaxed);
  }
  const abi::RouterState router = page.router_state.load(std::memory_order_relaxed);
  if (cq.direct != nullptr && router == abi::RouterState::kAsleep) {
    if (++empty_polls_in_a_row >= direct_polls_per_yield) YieldOnDirectPath();
    return;
  }
  NoteCpu(page);
  if (abi::ClaimOwedWakeUp(page)) return cq.context->WakeRouter();
  const uint32_t polls = cq.empty_polls.load(std::memory_order_relaxed) + 1;
  cq.empty_polls.store(polls, std::memory_order_relaxed);
  if (const uint32_t naps = page.naps.load(std::memory_order_relaxed);
      naps != 0 && polls % kEmptyPollsPerNap == 0) {
    // A yield is not enough: the kernel leaves a core to whatever always wants one.
    page.naps.store(naps - 1, std::memory_order_relaxed);
    const timespec nap{.tv_nsec = abi::DoorbellPage::kNapNanoseconds};
    Syscall(SYS_nanosleep, &nap, nullptr);
  } else if ((page.crowded.load(std::memory_order_relaxed) != 0 &&
              ++empty_polls_in_a_row >= kEmptyPollsOfAWait) ||
             router == abi::RouterState::kWaking ||
             (router != abi::RouterState::kPolling && polls % kEmptyPollsPerYield == 0)) {
    empty_polls_in_a_row = 0;
    Syscall(SYS_sched_yield);
  }
}

void InstallDataPath(Context& context, ibv_context& program_context) {
  if (std::exchange(context.data_path_installed, true)) return;
  ibv_context_ops& operations = program_context.ops;
  operations.post_send = context.card ? PostSendOnCard : context.direct ? PostSendToPeer : PostSend;
  operations.post_recv = PostReceive;
  operations.post_srq_recv = PostSharedReceive;
  operations.bind_mw = BindWindow;
  operations.poll_cq = context.card ? PollCqOnCard : context.direct ? PollCqOfPeers : PollCq;
  operations.req_notify_cq = RequestNotification;
  InstallQpCreation(program_context);
}

}  // namespace freeflow::ffl
