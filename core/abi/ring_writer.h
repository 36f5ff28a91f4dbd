// The program's end of the Fastpath: posting work, ringing the doorbell, taking completions.
// The library and the simulations share it. One thread at a time may use each object.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include "core/abi/ring.h"

namespace freeflow::abi {

template <typename Entry>
class WorkRingWriter {
 public:
  WorkRingWriter() = default;
  WorkRingWriter(Slots slots, std::atomic<uint32_t>& retired) : slots_(slots), retired_(&retired) {}

  // The free slot `ahead` places past the last published one, or null if the ring is too full.
  [[gnu::always_inline]] Entry* Reserve(uint32_t ahead = 0) {
    const uint32_t index = produced_ + ahead;
    if (index - known_retired_ >= slots_.capacity) {
      known_retired_ = retired_->load(std::memory_order_acquire);
      if (index - known_retired_ >= slots_.capacity) return nullptr;
    }
    return &slots_.At<Entry>(index);
  }

  // The same, but null if it would have to ask the router.
  const Entry* KnownFree(uint32_t ahead) const {
    return produced_ + ahead - known_retired_ < slots_.capacity
               ? &slots_.At<Entry>(produced_ + ahead)
               : nullptr;
  }

  // Hands the first reserved slot to the router.
  void Publish() {
    StoreRelease(slots_.At<Entry>(produced_).sequence, produced_ + 1);
    ++produced_;
  }

  // The same for a ring that no router is reading. Returns the slot's sequence.
  uint32_t Skip() { return ++produced_; }

  // How many entries have not completed.
  uint32_t CountUnfinished() {
    known_retired_ = retired_->load(std::memory_order_acquire);
    return produced_ - known_retired_;
  }

  // Copies the entries that the last CountUnfinished() counted. `to` has room for them.
  void CopyUnfinished(const Slots& to) const {
    for (uint32_t index = known_retired_; index != produced_; ++index) {
      std::memcpy(&to.At<Entry>(index), &slots_.At<Entry>(index), slots_.stride);
    }
  }
  void UseSlots(const Slots& slots) { slots_ = slots; }
  // Another has written the entries before that index.
  void GoOnFrom(uint32_t index) {
    produced_ = index;
    known_retired_ = retired_->load(std::memory_order_acquire);
  }

  const Slots& slots() const { return slots_; }
  uint32_t produced() const { return produced_; }

 private:
  Slots slots_;
  std::atomic<uint32_t>* retired_ = nullptr;
  uint32_t produced_ = 0;
  uint32_t known_retired_ = 0;  // spares a read of the router's cache line on most posts
};

class CompletionRingReader {
 public:
  CompletionRingReader() = default;
  CompletionRingReader(Slots slots, CqHeader& header) : slots_(slots), header_(&header) {}

  // The oldest completion that has not been taken, or null.
  const WorkCompletion* Peek() const {
    const auto& entry = slots_.At<Cqe>(consumed_);
    return LoadAcquire(entry.sequence) == consumed_ + 1 ? &entry.completion : nullptr;
  }
  // The same as a whole entry, even if the router has only staged it. So it is there for whoever
  // has seen its request retired.
  const Cqe* PeekStaged() const {
    const auto& entry = slots_.At<Cqe>(consumed_);
    return LoadAcquire(entry.staged) == consumed_ + 1 ? &entry : nullptr;
  }
  void Take() { ++consumed_; }
  // Gives the slots of the taken completions back to the router.
  void Release() { header_->consumed.store(consumed_, std::memory_order_release); }

  // The index after the last completion.
  uint32_t FindEnd() const {
    uint32_t index = consumed_;
    while (LoadAcquire(slots_.At<Cqe>(index).sequence) == index + 1) ++index;
    return index;
  }

  // Removes that QP's completions. The older ones close the gaps, since the router owns the end.
  void Purge(VirtualQpn qpn) {
    uint32_t kept_from = FindEnd();
    for (uint32_t index = kept_from; index-- != consumed_;) {
      const Cqe& entry = slots_.At<Cqe>(index);
      if (entry.completion.qpn != qpn) slots_.At<Cqe>(--kept_from).completion = entry.completion;
    }
    consumed_ = kept_from;
    Release();
  }

  // The router has gone on in other slots, and has left room there for what has not been taken.
  void MoveTo(const Slots& slots) {
    for (uint32_t index = consumed_, end = FindEnd(); index != end; ++index) {
      slots.At<Cqe>(index) = slots_.At<Cqe>(index);
    }
    slots_ = slots;
  }

  const Slots& slots() const { return slots_; }

 private:
  Slots slots_;
  CqHeader* header_ = nullptr;
  uint32_t consumed_ = 0;
};

// The fences below pair with the router's: it changes a flag and then looks at the ring, while the
// program fills the ring and then looks at the flag. At least one of them sees the other's write.

inline void MarkDoorbell(DoorbellPage& page, uint32_t doorbell) {
  const uint32_t word = doorbell / 64;
  const uint64_t bit = uint64_t{1} << (doorbell % 64);
  page.queues[word].fetch_or(bit);
  page.groups[word / 64].fetch_or(uint64_t{1} << (word % 64));
  page.top.fetch_or(uint64_t{1} << (word / 64));
}

// True for the one caller who must now write to the doorbell eventfd.
inline bool ClaimWakeUp(DoorbellPage& page) {
  RouterState state = page.router_state.load();
  // If either exchange fails, the router has been awake since, or another caller has seen to it.
  if (state == RouterState::kWakeDeferred) {
    page.router_state.compare_exchange_strong(state, RouterState::kOwed);
    return false;
  }
  return state == RouterState::kAsleep &&
         page.router_state.compare_exchange_strong(state, RouterState::kWaking);
}

// The same, for a program that begins to wait.
inline bool ClaimOwedWakeUp(DoorbellPage& page) {
  auto owed = RouterState::kOwed;
  return page.router_state.load(std::memory_order_relaxed) == owed &&
         page.router_state.compare_exchange_strong(owed, RouterState::kWaking);
}

// Call these after publishing. They return true if the router has to be woken.
inline bool AnnounceSends(DoorbellPage& page, const QpHeader& header, QpHandle qp) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (header.sends_watched.load(std::memory_order_relaxed) == 0) MarkDoorbell(page, DoorbellOf(qp));
  return ClaimWakeUp(page);
}

inline bool AnnounceReceives(DoorbellPage& page, const QpHeader& header, uint32_t doorbell) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (header.receive_notice.load(std::memory_order_relaxed) == ReceiveNotice::kNone) return false;
  MarkDoorbell(page, doorbell);
  return ClaimWakeUp(page);
}

// Call this after AnnounceReceives(). True while the program must wait for the receives before
// `end`.
inline bool MustAwaitReceives(const QpHeader& header, uint32_t end) {
  return header.receive_notice.load(std::memory_order_relaxed) == ReceiveNotice::kRingAndWait &&
         static_cast<int32_t>(end - header.receives_at_nic.load(std::memory_order_acquire)) > 0;
}

}  // namespace freeflow::abi
