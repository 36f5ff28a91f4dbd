// The router's end of the Fastpath (core/abi/ring.h).
//
// A ring is hostile memory. Every index and size that addresses it lives here, on the router's
// side, and an entry is copied out before anything looks at it.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/abi/ring.h"

namespace freeflow {

// A private copy of something that a container wrote. It no longer changes, but nothing in it has
// been checked.
template <typename T>
struct Unchecked {
  T value;
};

template <typename T>
Unchecked<T> CopyOut(const void* shared) {
  Unchecked<T> copy;
  std::memcpy(&copy.value, shared, sizeof(T));
  // Without this the compiler may drop the copy and read the shared bytes twice.
  asm("" : "+m"(copy));
  return copy;
}

// The same for one aligned word, which then stays in a register.
template <typename T>
T LoadOnce(const void* shared) {
  using Word [[gnu::may_alias]] = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const Word word = *static_cast<const volatile Word*>(shared);
  return std::bit_cast<T>(word);
}

// Entries pass three points: written by the program, taken for the NIC, retired.
template <typename Entry>
class WorkRingReader {
 public:
  WorkRingReader() = default;
  WorkRingReader(abi::Slots slots, std::atomic<uint32_t>& retired_word, uint32_t start)
      : slots_(slots), retired_word_(&retired_word), taken_(start), retired_(start) {}

  bool IsWritten(uint32_t index) const {
    return abi::LoadAcquire(slots_.At<Entry>(index).sequence) == index + 1;
  }
  bool HasNext() const { return in_flight() < slots_.capacity && IsWritten(taken_); }
  const Entry& Next() const { return slots_.At<Entry>(taken_); }
  Unchecked<Entry> Copy(uint32_t index) const { return CopyOut<Entry>(&slots_.At<Entry>(index)); }
  const std::byte* Payload(uint32_t index) const { return abi::PayloadOf(slots_.At<Entry>(index)); }

  // Inline, because GCC takes a function that only prefetches for one without effect, and drops it.
  [[gnu::always_inline]] void Prefetch(uint32_t entries) const {
    for (uint32_t ahead = 0; ahead < entries; ++ahead)
      __builtin_prefetch(&slots_.At<Entry>(taken_ + ahead));
    __builtin_prefetch(retired_word_, 1);
  }
  void Take() { ++taken_; }
  void TakeUpTo(uint32_t end) { taken_ = end; }
  // What was taken but not retired will be taken again.
  void Rewind() { taken_ = retired_; }

  // Retires every entry before `end`, taken or not. The program learns of it from PublishRetired(),
  // or with a completion.
  void RetireUpTo(uint32_t end) {
    if (end - retired_ > in_flight()) taken_ = end;
    retired_ = end;
  }
  void PublishRetired() { retired_word_->store(retired_, std::memory_order_release); }

  // Drops all that the program has written, without completions.
  void Discard() {
    while (HasNext()) Take();
    RetireUpTo(taken_);
    PublishRetired();
  }

  void UseSlots(const abi::Slots& slots) { slots_ = slots; }

  uint32_t capacity() const { return slots_.capacity; }
  const abi::Slots& slots() const { return slots_; }
  uint32_t taken() const { return taken_; }
  uint32_t retired() const { return retired_; }
  uint32_t in_flight() const { return taken_ - retired_; }
  std::atomic<uint32_t>& retired_word() const { return *retired_word_; }

 private:
  abi::Slots slots_;
  std::atomic<uint32_t>* retired_word_ = nullptr;
  uint32_t taken_ = 0;
  uint32_t retired_ = 0;
};

class CompletionRingWriter {
 public:
  CompletionRingWriter() = default;
  CompletionRingWriter(abi::Slots slots, abi::CqHeader& header, uint32_t start)
      : slots_(slots),
        header_(&header),
        produced_(start),
        known_consumed_(start - slots.capacity) {}

  // A program that lies about `consumed` loses only its own completions.
  bool HasRoom() {
    if (produced_ - known_consumed_ < slots_.capacity) return true;
    known_consumed_ = header_->consumed.load(std::memory_order_acquire);
    return produced_ - known_consumed_ < slots_.capacity;
  }

  // There is room. `retired` is the work queue's index after this request.
  [[gnu::always_inline]] void Write(const abi::WorkCompletion& completion, QpHandle qp,
                                    std::atomic<uint32_t>& retired_word, uint32_t retired) {
    abi::PublishCompletion(slots_, produced_++, completion, qp, retired_word, retired);
  }

  // After a Write(): true, once, if the program asked for an event for such a completion.
  bool Disarm(bool solicited) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const uint32_t wanted = abi::kArmedForAny | (solicited ? abi::kArmedForSolicited : 0);
    if ((header_->armed.load(std::memory_order_relaxed) & wanted) == 0) return false;
    // The library may be raising an event too, for a direct request.
    return header_->armed.exchange(0) != 0;
  }

  // As the program has it.
  uint32_t CountUntaken() const {
    return produced_ - header_->consumed.load(std::memory_order_acquire);
  }
  void UseSlots(const abi::Slots& slots) {
    slots_ = slots;
    known_consumed_ = produced_ - slots.capacity;
  }

  uint32_t produced() const { return produced_; }

 private:
  abi::Slots slots_;
  abi::CqHeader* header_ = nullptr;
  uint32_t produced_ = 0;
  uint32_t known_consumed_ = 0;
};

}  // namespace freeflow
