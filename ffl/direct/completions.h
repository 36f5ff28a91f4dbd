// A CQ of a direct context. It merges three sources into one queue, so that each work queue's
// completions stay in order: the router's ring, the QPs' own direct sends, and their peers'
// arrivals. On a card, the card's CQs take the place of the last two.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "ffl/direct/receiver.h"

namespace freeflow::ffl::direct {

// It is called with a CQ's cookie, on any thread.
using RaiseEvent = void (*)(void* cookie);

// A card's own CQ (ffl/card/). It is called with the lock of its Completions.
class CompletionSource {
 public:
  struct Taken {
    uint32_t count = 0;
    bool is_urgent = false;  // one is solicited, or has failed
  };

  virtual Taken Take(std::span<abi::WorkCompletion> out) = 0;
  virtual void Arm(uint32_t bits) = 0;

 protected:
  ~CompletionSource() = default;
};

// For any thread.
class Completions {
 public:
  // `cookie` is the owner's name for the CQ. It is null if the CQ has no channel.
  Completions(abi::CompletionRingReader& ring, abi::CqHeader& header, abi::CqSignal& signal,
              uint32_t place, void* cookie, RaiseEvent raise_event);

  int Poll(std::span<abi::WorkCompletion> out) {
    lock_.lock();
    return PollAllAndUnlock(out);
  }
  // The same, but shorter for a CQ whose sources are of that type.
  template <typename Source>
  [[gnu::always_inline]] int Poll(std::span<abi::WorkCompletion> out) {
    lock_.lock();
    if (lone_source_ == nullptr || count_.load(std::memory_order_relaxed) != 0 ||
        ring_.PeekStaged() != nullptr)
      return PollAllAndUnlock(out);
    const CompletionSource::Taken taken = static_cast<Source*>(lone_source_)->Take(out);
    if (cookie_ != nullptr && taken.count != 0) OweEventIfArmed(taken.is_urgent);
    Unlock();
    return static_cast<int>(taken.count);
  }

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

  // The same, but it raises the event itself.
  void Complete(const abi::WorkCompletion& completion);
  // Takes in what has come, and raises the event that it calls for.
  void Refresh();
  // The same, and then removes that QP's completions.
  void Purge(VirtualQpn qpn);
  // Before and after CqHeader::armed gets those bits.
  void RaiseEarnedEvent();
  void Arm(uint32_t bits);
  void RaiseEventIfNotEmpty();

  void AddReceiver(Receiver& receiver);
  // It is quiet. These take its arrivals first.
  void RemoveReceiver(Receiver& receiver);
  void Change(Receiver& receiver, uint32_t discarded, bool flushes, std::optional<VirtualQpn> peer);
  // Its QP has failed.
  void Flush(Receiver& receiver);

  // Hold it for the rest, and while the ring changes.
  SpinLock& lock() { return lock_; }
  void AddSource(CompletionSource& source);
  void RemoveSource(CompletionSource& source);
  uint32_t Count();
  void OnResized() { capacity_ = ring_.slots().capacity; }
  void OnRenewed() { signal_.armed.fetch_or(header_.armed); }
  uint32_t place() const { return place_; }

 private:
  // So many receivers are polled. The others set a bit, which costs a message one more cache miss.
  static constexpr size_t kMostPolled = 8;

  abi::WorkCompletion& Push() {
    const uint32_t count = count_.load(std::memory_order_relaxed);
    if (count == room_) Grow();
    count_.store(count + 1, std::memory_order_relaxed);
    return queue_[(first_ + count) & (room_ - 1)];
  }
  bool Disarm(uint32_t wanted) {
    return (header_.armed.load(std::memory_order_relaxed) & wanted) != 0 &&
           header_.armed.exchange(0) != 0;
  }
  [[gnu::always_inline]] void Unlock() {
    if (!owes_event_) return lock_.unlock();
    owes_event_ = false;
    lock_.unlock();
    raise_event_(cookie_);
  }
  void OweEventIfArmed(bool is_urgent) {
    if (Disarm(abi::kArmedForAny | (is_urgent ? abi::kArmedForSolicited : 0))) owes_event_ = true;
  }
  int PollAllAndUnlock(std::span<abi::WorkCompletion> out);
  void TakeSources();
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
  uint32_t room_ = 0;                       // its size
  uint32_t first_ = 0;
  std::atomic<uint32_t> count_{0};
  std::atomic<uint32_t> capacity_;
  abi::CompletionRingReader& ring_;
  abi::CqHeader& header_;
  abi::CqSignal& signal_;
  uint32_t place_;
  void* cookie_;
  RaiseEvent raise_event_;
  bool owes_event_ = false;
  std::vector<CompletionSource*> sources_;
  CompletionSource* lone_source_ = nullptr;  // if there is just one
  std::vector<Receiver*> polled_;
  std::vector<std::vector<Receiver*>> by_bit_;  // empty, or one for each bit
  std::unordered_map<VirtualQpn, Receiver*> by_qpn_;
};

}  // namespace freeflow::ffl::direct
