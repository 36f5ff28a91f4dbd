// A CQ of a direct context. It merges three sources into one queue, so that each work queue's
// completions stay in order: the router's ring, the QPs' own direct sends, and their peers'
// arrivals.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "ffl/direct/receiver.h"

namespace freeflow::ffl::direct {

// For any thread.
class Completions {
 public:
  // `cookie` is the owner's name for the CQ. It is null if the CQ has no channel.
  Completions(abi::CompletionRingReader& ring, abi::CqHeader& header, abi::CqSignal& signal,
              uint32_t place, void* cookie);

  int Poll(std::span<abi::WorkCompletion> out);

  // A send may go direct only if this is true, and only after Harvest() has taken the completions
  // of its QP's routed ones. That is false if it cannot yet.
  bool HasRoom() const { return count_.load(std::memory_order_relaxed) < capacity_; }
  bool Harvest();
  // True if the caller has to raise an event.
  bool Add(const abi::WorkCompletion& completion) {
    const std::scoped_lock lock(lock_);
    Push() = completion;
    return cookie_ != nullptr && Disarm(abi::kArmedForAny);
  }

  // After CqHeader::armed has got those bits.
  void Arm(uint32_t bits) { signal_.armed.fetch_or(bits); }
  // Whether an arrival calls for an event, which the caller then has to raise.
  bool TakeFiring();

  void AddReceiver(Receiver& receiver);
  // It is quiet. These take its arrivals first.
  void RemoveReceiver(Receiver& receiver);
  void Change(Receiver& receiver, uint32_t discarded, bool flushes, std::optional<VirtualQpn> peer);
  // Its QP has failed. Returns true if the caller has to raise an event.
  bool Flush(Receiver& receiver);

  // Hold it for the next two, and while the ring changes.
  SpinLock& lock() { return lock_; }
  uint32_t Count();
  void OnResized() { capacity_ = ring_.slots().capacity; }
  void OnRenewed() { Arm(header_.armed); }
  uint32_t place() const { return place_; }
  void* cookie() const { return cookie_; }

 private:
  // So many receivers are polled. The others set a bit, which costs a message one more cache miss.
  static constexpr size_t kMostPolled = 8;

  abi::WorkCompletion& Push() {
    const uint32_t count = count_.load(std::memory_order_relaxed);
    if (count == queue_.size()) Grow();
    count_.store(count + 1, std::memory_order_relaxed);
    return queue_[(first_ + count) & (queue_.size() - 1)];
  }
  bool Disarm(uint32_t wanted) {
    return (header_.armed.load(std::memory_order_relaxed) & wanted) != 0 &&
           header_.armed.exchange(0) != 0;
  }
  void Grow();
  void TakeArrivals(Receiver& receiver, uint32_t end);
  void TakeLast(Receiver& receiver, bool flushes);
  void Settle(Receiver& receiver, bool flushes);
  bool TakeRing();
  bool TakeFrom(Receiver& receiver);
  void TakePending();
  void TakeAll();

  SpinLock lock_;
  std::vector<abi::WorkCompletion> queue_;  // a power of two of them
  uint32_t first_ = 0;
  std::atomic<uint32_t> count_{0};
  std::atomic<uint32_t> capacity_;
  abi::CompletionRingReader& ring_;
  abi::CqHeader& header_;
  abi::CqSignal& signal_;
  uint32_t place_;
  void* cookie_;
  std::vector<Receiver*> polled_;
  std::vector<std::vector<Receiver*>> by_bit_;  // empty, or one for each bit
  std::unordered_map<VirtualQpn, Receiver*> by_qpn_;
};

}  // namespace freeflow::ffl::direct
