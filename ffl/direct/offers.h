// The owner's end of an abi::OfferRing, to which a QP or an SRQ posts its receives.
#pragma once

#include <utility>

#include "core/abi/direct.h"
#include "core/abi/ring_writer.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl::direct {

// A receive queue as it is without the direct path.
struct ReceiveRing {
  SpinLock& lock;
  abi::WorkRingWriter<abi::ReceiveWqe>& writer;
  abi::QpHeader& header;
};

// The caller holds the queue's lock, unless a function says otherwise.
class Offers {
 public:
  Offers(ReceiveRing routed, abi::OfferRing& shared, uint32_t place, uint32_t sges, PdHandle pd);

  // While it is, these three stand in for those of the ring's writer.
  bool is_open() const { return is_open_; }
  abi::ReceiveWqe* Reserve() {
    const uint32_t over = known_direct_.load(std::memory_order_relaxed) + known_retired_;
    if (produced_ - over >= slots_.capacity && !FindRoom()) return nullptr;
    return &slots_.At<abi::ReceiveWqe>(produced_);
  }
  void Publish() {
    abi::StoreRelease(slots_.At<abi::ReceiveWqe>(produced_).sequence, produced_ + 1);
    ++produced_;
  }
  uint32_t produced() const { return produced_; }

  // Moves the offers that are left to the ring, which takes all receives from now on.
  void Close();
  // The router has died, and may have been importing one.
  void FinishImport();
  // Drops the offers that are left. Nobody is claiming any. Returns how many there were.
  uint32_t Discard();

  // These two need no lock. The first spares Reserve() a look at the peers' cache line.
  void OnArrival(uint32_t direct_claims) {
    known_direct_.store(direct_claims, std::memory_order_relaxed);
  }
  // With those that were discarded.
  uint32_t CountDirectClaims() const {
    const abi::OfferRing::Claims claims = shared_.claims.load();
    return claims.claimed - claims.imported;
  }

  uint32_t place() const { return place_; }
  SpinLock& lock() const { return routed_.lock; }

 private:
  bool FindRoom();

  ReceiveRing routed_;
  abi::OfferRing& shared_;
  uint32_t place_;
  uint32_t sges_;
  abi::Slots slots_;
  bool is_open_ = true;
  uint32_t produced_ = 0;
  // Receives that are over, on the direct path and on the routed one.
  std::atomic<uint32_t> known_direct_{0};
  uint32_t known_retired_ = 0;
};

}  // namespace freeflow::ffl::direct
