// The card's keys for a context's own regions and windows.
#pragma once

#include <array>
#include <atomic>
#include <unordered_map>

#include "core/abi/card.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl::card {

struct alignas(8) KeyPair {
  VirtualKey key;
  PhysicalKey physical;
};

// For any thread.
class Keys {
 public:
  [[gnu::always_inline]] bool FindLkey(VirtualKey key, PhysicalKey& physical) {
    KeyPair pair = CachedAt(key).load(std::memory_order_relaxed);
    if (pair.key != key) [[unlikely]]
      pair = Fill(key);
    physical = pair.physical;
    return physical != PhysicalKey{};
  }
  // The same, but false also if it is not at hand.
  [[gnu::always_inline]] bool FindCachedLkey(VirtualKey key, PhysicalKey& physical) {
    const KeyPair pair = CachedAt(key).load(std::memory_order_relaxed);
    physical = pair.physical;
    return pair.key == key;
  }
  void AddRegion(VirtualKey key, PhysicalKey physical);
  void RemoveRegion(VirtualKey key);

  void AddWindow(VirtualKey key, PhysicalKey physical);
  // A peer has invalidated it. This lists it for the router, and returns the program's key.
  VirtualKey OnInvalidated(PhysicalKey physical, abi::CardPage& page);

  void Clear();

 private:
  std::atomic<KeyPair>& CachedAt(VirtualKey key) { return cache_[Raw(key) % cache_.size()]; }
  KeyPair Fill(VirtualKey key);

  std::array<std::atomic<KeyPair>, 2048> cache_{};
  SpinLock lock_;
  std::unordered_map<VirtualKey, PhysicalKey> regions_;
  std::unordered_map<PhysicalKey, VirtualKey> windows_;  // by stem
};

}  // namespace freeflow::ffl::card
