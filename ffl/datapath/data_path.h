// Posting and polling. These stand in for the provider's own functions, which programs call through
// pointers in the public `ibv_context`, `ibv_qp_ex` and `ibv_cq_ex`. None makes a system call while
// the router is awake on a core of its own.
#pragma once

#include <infiniband/verbs.h>
#include <sched.h>

#include <cstring>

#include "ffl/device/context.h"
#include "ffl/device/recovery.h"

namespace freeflow::ffl {

// data_path.cc
// The caller holds the context's lock. It is enough to do this before a queue is first used.
void InstallDataPath(Context& context, ibv_context& program_context);
// extended_qp.cc
void InstallQpCreation(ibv_context& context);
// extended_cq.cc
void InstallExtendedCq(ibv_cq_ex& cq);

// Tells the router which core to keep off.
inline void NoteCpu(abi::DoorbellPage& page) {
  const auto cpu = static_cast<uint32_t>(sched_getcpu() + 1);
  if (page.program_cpu.load(std::memory_order_relaxed) != cpu) {
    page.program_cpu.store(cpu, std::memory_order_relaxed);
  }
}

inline bool TakesSends(const Qp& qp) {
  return qp.state.load(std::memory_order_relaxed) >= QpState::kReadyToSend;
}

// After publishing sends.
[[gnu::always_inline]] inline void RingForSends(Qp& qp) {
  Context& context = *qp.context;
  NoteCpu(*context.page);
  if (abi::AnnounceSends(*context.page, *qp.header, qp.handle)) context.WakeRouter();
  if (context.router_gone.load(std::memory_order_relaxed)) FlushAfterRouter(qp);
}

// The entry is the QP's next. False if it is for the router, and so has to be published.
inline bool SendDirectly(Qp& qp, abi::SendWqe& entry) {
  return qp.direct != nullptr && qp.direct->sender.Send(entry);
}

// Ends a post that began with the ring's index at `start`.
[[gnu::always_inline]] inline void UnlockSends(Qp& qp, uint32_t start) {
  if (qp.lent != nullptr && qp.lent->PostSends()) return qp.send_lock.unlock();
  const bool has_published = qp.sends.produced() != start;
  const bool owes_event = qp.direct != nullptr && qp.direct->sender.TakeEvent();
  qp.send_lock.unlock();
  if (has_published) RingForSends(qp);
  if (owes_event) RaiseCompletionEvent(*qp.send_cq);
}

// Field by field: the program has just stored them so, and a wider load would have to wait.
inline void WriteScatterList(std::byte* payload, const volatile ibv_sge* list, size_t count) {
  auto* entries = reinterpret_cast<abi::Sge*>(payload);
  for (size_t i = 0; i < count; ++i) {
    entries[i] = {list[i].addr, list[i].length, VirtualKey{list[i].lkey}};
  }
}

// Each returns false if the entry has no room for that. `data` is what follows its operands.
inline bool SetScatterList(const Qp& qp, abi::SendWqe& entry, std::byte* data, const ibv_sge* list,
                           size_t count) {
  if (count > qp.capacity.send_sges) return false;
  entry.count = static_cast<uint16_t>(count);
  WriteScatterList(data, list, count);
  return true;
}

inline bool AppendInline(const Qp& qp, abi::SendWqe& entry, std::byte* data, const void* bytes,
                         size_t length) {
  if (length > qp.capacity.inline_bytes - entry.count) return false;
  if (length != 0) std::memcpy(data + entry.count, bytes, length);
  entry.count += length;
  return true;
}

// Returns where the entry's data goes.
template <typename Operands>
std::byte* SetOperands(abi::SendWqe& entry, const Operands& operands) {
  std::memcpy(abi::PayloadOf(entry), &operands, sizeof operands);
  return abi::PayloadOf(entry) + sizeof operands;
}

// An address handle of another PD leaves the path invalid, so the request fails.
inline std::byte* SetDestination(const Qp& qp, abi::SendWqe& entry, const ibv_ah& program_ah,
                                 uint32_t qpn, uint32_t qkey) {
  const AddressHandle& ah = address_handles.Of(&program_ah);
  const bool usable = ah.pd == qp.pd && program_ah.context == qp.program_qp->context;
  entry.rkey = VirtualKey{qkey};
  return SetOperands(entry, abi::DatagramOperands{usable ? ah.path : abi::Path{}, VirtualQpn{qpn}});
}

inline void SetBinding(abi::SendWqe& entry, const ibv_mw& window, uint32_t key,
                       const ibv_mw_bind_info& binding) {
  entry.rkey = WithTagOf(VirtualKey{window.rkey}, VirtualKey{key});
  entry.remote_address = binding.addr;
  const VirtualKey region{binding.mr == nullptr ? 0 : binding.mr->lkey};
  // Programs often pass their region's flags.
  SetOperands(entry, abi::BindOperands{binding.length, region,
                                       binding.mw_access_flags & ~access_flag::kBindWindow});
}

// After a poll that found nothing, with the CQ unlocked.
void OnEmptyPoll(Cq& cq);
// After any other.
void OnFruitfulPoll();

}  // namespace freeflow::ffl
