#include "ffl/data_path.h"

#include <cerrno>

namespace freeflow::ffl {
namespace {

// The router has read these slots since the last lap, so writing them would have to wait.
constexpr uint32_t kPrefetchAhead = 4;
// While the router sleeps and nothing is known of the cores, in case this one is short.
constexpr uint32_t kEmptyPollsPerYield = 256;

int WriteSend(Qp& qp, const ibv_send_wr& request) {
  if (request.opcode > IBV_WR_RDMA_READ) return EINVAL;
  abi::SendEntry* entry = qp.sends.Reserve();
  if (entry == nullptr) return ENOMEM;
  entry->opcode = static_cast<Opcode>(request.opcode);
  entry->flags = request.send_flags & send_flag::kAll;
  entry->request_id = request.wr_id;
  entry->remote_address = request.wr.rdma.remote_addr;
  entry->remote_key = VirtualKey{request.wr.rdma.rkey};
  entry->immediate = request.imm_data;

  const auto count = static_cast<size_t>(request.num_sge);
  if (request.opcode == IBV_WR_RDMA_READ) entry->flags &= ~send_flag::kInline;
  if ((entry->flags & send_flag::kInline) == 0) {
    if (!SetScatterList(qp, *entry, request.sg_list, count)) return EINVAL;
  } else {
    if (count > abi::kMaxInlineBytes) return EINVAL;
    entry->count = 0;
    for (size_t i = 0; i < count; ++i) {
      const ibv_sge& part = request.sg_list[i];
      if (!AppendInline(qp, *entry, PointerTo<void>(part.addr), part.length)) return EINVAL;
    }
  }
  qp.sends.Publish();
  __builtin_prefetch(&qp.sends.slots().At<abi::SendEntry>(qp.sends.produced() + kPrefetchAhead), 1);
  return 0;
}

int WriteReceive(Qp& qp, const ibv_recv_wr& request) {
  abi::ReceiveEntry* entry = qp.receives.Reserve();
  if (entry == nullptr) return ENOMEM;
  const auto count = static_cast<uint32_t>(request.num_sge);
  if (count > qp.capacity.receive_segments) return EINVAL;
  entry->count = count;
  entry->request_id = request.wr_id;
  WriteScatterList(abi::PayloadOf(*entry), request.sg_list, count);
  qp.receives.Publish();
  return 0;
}

// Posts the list up to its first bad request.
template <typename Request, typename Write>
int PostList(SpinLock& lock, Request* request, Request** bad, Write write) {
  const std::scoped_lock locked(lock);
  for (; request != nullptr; request = request->next) {
    if (const int error = write(*request)) {
      if (bad != nullptr) *bad = request;
      return error;
    }
  }
  return 0;
}

int PostSend(ibv_qp* program_qp, ibv_send_wr* requests, ibv_send_wr** bad) {
  Qp& qp = queue_pairs[program_qp->handle];
  const int error = PostList(qp.send_lock, requests, bad, [&](const ibv_send_wr& request) {
    return TakesSends(qp) ? WriteSend(qp, request) : EINVAL;
  });
  RingForSends(qp);
  return error;
}

int PostReceive(ibv_qp* program_qp, ibv_recv_wr* requests, ibv_recv_wr** bad) {
  Qp& qp = queue_pairs[program_qp->handle];
  const int error = PostList(qp.receive_lock, requests, bad, [&](const ibv_recv_wr& request) {
    return qp.state.load(std::memory_order_relaxed) == QpState::kReset ? EINVAL
                                                                       : WriteReceive(qp, request);
  });
  Context& context = *qp.context;
  if (abi::AnnounceReceives(*context.page, *qp.header, qp.handle)) context.WakeRouter();
  if (context.router_gone.load(std::memory_order_relaxed)) FlushAfterRouter(qp);
  return error;
}

int PollCq(ibv_cq* program_cq, int most, ibv_wc* completions) {
  Cq& cq = completion_queues[program_cq->handle];
  int count = 0;
  {
    const std::scoped_lock lock(cq.lock);
    for (const abi::WorkCompletion* next = nullptr;
         count < most && (next = cq.ring.Peek()) != nullptr;) {
      std::memcpy(&completions[count++], next, sizeof(ibv_wc));
      cq.ring.Take();
    }
    if (count != 0) cq.ring.Release();
  }
  if (count == 0) OnEmptyPoll(cq);
  return count;
}

int RequestNotification(ibv_cq* program_cq, int solicited_only) {
  const Cq& cq = completion_queues[program_cq->handle];
  cq.header->armed.fetch_or(solicited_only != 0 ? abi::kArmedForSolicited : abi::kArmedForAny);
  return 0;
}

}  // namespace

void OnEmptyPoll(Cq& cq) {
  abi::DoorbellPage& page = *cq.context->page;
  NoteCpu(page);
  if (cq.owes_flushes.load(std::memory_order_relaxed)) FlushAfterRouter(cq);
  const abi::RouterState router = page.router_state.load(std::memory_order_relaxed);
  const uint32_t polls = cq.empty_polls.load(std::memory_order_relaxed) + 1;
  cq.empty_polls.store(polls, std::memory_order_relaxed);
  if (page.crowded.load(std::memory_order_relaxed) != 0 || router == abi::RouterState::kWaking ||
      (router == abi::RouterState::kAsleep && polls % kEmptyPollsPerYield == 0)) {
    Syscall(SYS_sched_yield);
  }
}

void InstallDataPath(ibv_context& context) {
  context.ops.post_send = PostSend;
  context.ops.post_recv = PostReceive;
  context.ops.poll_cq = PollCq;
  context.ops.req_notify_cq = RequestNotification;
}

}  // namespace freeflow::ffl
