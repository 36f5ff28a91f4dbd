// Turns WQEs of a connected QP's send ring, which may hold anything, into a batch of checked and
// translated requests for the NIC. There is one batch at a time, so the data path allocates
// nothing.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "core/datapath/rkey_cache.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class SendBatch {
 public:
  SendBatch(Runtime& runtime, RkeyCache& rkeys);

  // Takes WQEs from the ring until the allowance is used, or one fails or has to wait. If the first
  // is longer than `chunk_bytes`, it begins to segment that one, and the batch is empty.
  Work TakeBatch(QueuePair& qp, const Work& allowance, uint64_t chunk_bytes);
  // The short way, for a run of WQEs that are alike: SENDs, WRITEs or READs of one opcode, either
  // inline or with one SGE, and with the keys that the QP used last. It stops at any other, sound
  // or not, and at one that is longer than `longest`. They follow the batch's first `place`
  // requests. The QP is open, its ring has a WQE, and `most` allows one.
  Work TakeAlike(QueuePair& qp, Work most, uint32_t longest, uint32_t place) {
    const auto head = HeadOf(qp.send.ring.Next());
    if (head.opcode > Opcode::kRead) return {};
    return kRunTakers[(head.flags & send_flag::kInline) != 0][Raw(head.opcode)](*this, qp, most,
                                                                                longest, place);
  }
  // Checks and translates the ring's next WQE, but leaves it there. Null if it has to wait, or has
  // set the QP's `failure`.
  const nic::SendRequest* CheckNext(QueuePair& qp);
  // Makes the batch the next chunk of the QP's segmented message.
  Work TakeNextChunk(SendQueue& send, uint64_t chunk_bytes);

  std::span<nic::SendRequest> First(uint32_t count) { return {requests_.data(), count}; }
  // What the batch's READs bring here.
  uint64_t TakeFetchedBytes() { return std::exchange(fetched_bytes_, 0); }

 private:
  Status GatherSges(QueuePair& qp, const std::byte* list, uint32_t count, uint32_t rights,
                    nic::SendRequest& request, nic::Sge* sges) const;
  Status CheckAtomic(QueuePair& qp, const std::byte* payload, uint32_t count,
                     nic::SendRequest& request, nic::Sge* sges) const;
  Status CheckWqe(QueuePair& qp, const Unchecked<abi::SendWqe>& unchecked,
                  nic::SendRequest& request, nic::Sge* sges) const;
  void CountMessages(QueuePair& qp, nic::SendRequest* request, uint32_t count);
  uint32_t EagerInlineBytes(SendQueue& send) const;
  template <bool kIsInline, Opcode kOpcode>
  bool CanTakeRun(const QueuePair& qp) const;
  template <bool kIsInline, Opcode kOpcode>
  static Work TakeRun(SendBatch& batch, QueuePair& qp, Work most, uint32_t longest, uint32_t place);

  // By whether the WQEs are inline, and by opcode.
  using RunTaker = Work (*)(SendBatch&, QueuePair&, Work, uint32_t, uint32_t);
  static const std::array<std::array<RunTaker, Raw(Opcode::kRead) + 1>, 2> kRunTakers;

  Runtime& runtime_;
  RkeyCache& rkeys_;
  static constexpr uint32_t kMaxRequests = 64;

  const uint32_t eager_inline_bytes_ = runtime_.capabilities().eager_inline_bytes;
  uint64_t fetched_bytes_ = 0;
  std::array<nic::SendRequest, kMaxRequests> requests_{};
  std::array<nic::Sge, kMaxRequests> single_sges_{};  // of the short way, by ring index
  std::array<nic::Sge, size_t{kMaxRequests} * abi::kMaxSges> sges_{};
};

}  // namespace freeflow
