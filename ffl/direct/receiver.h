// The owner's end of an abi::Inlet: what a QP's peer has delivered, and whether it is still at work
// in this process's memory.
#pragma once

#include <optional>

#include "ffl/direct/offers.h"
#include "ffl/router/attachment.h"

namespace freeflow::ffl::direct {

// Tells whether the request that a peer had under way at some moment is over.
class PeerWatch {
 public:
  // After the caller has withdrawn what the peer must not use any more.
  PeerWatch(abi::Inlet& inlet, const abi::QpHeader& header, Attachment& attachment);

  bool Uses(VirtualKey key) const;
  // It gives up on a peer that has gone, and on one that would keep the context from migrating. A
  // peer that has stopped may go on at any time, so the context then asks to move its pages.
  bool IsOver();
  void Await();

 private:
  void AskForReclaim();

  abi::Inlet& inlet_;
  const abi::QpHeader& header_;
  Attachment& attachment_;
  uint64_t busy_;
  std::optional<int64_t> ask_at_;
  std::optional<int64_t> doubted_since_;
};

// The caller holds the lock of its CQ (completions.h), but for Watch().
class Receiver {
 public:
  struct Setting {
    abi::Inlet& inlet;
    abi::QpHeader& header;
    Attachment& attachment;
    Offers* offers;  // the QP's own or its SRQ's; null if there are none
    bool has_srq;
    VirtualQpn qpn;
  };

  explicit Receiver(const Setting& setting) : of_(setting) {}

  PeerWatch Watch() const { return {of_.inlet, of_.header, of_.attachment}; }

  bool HasArrival(uint32_t ahead = 0) const {
    const uint32_t index = harvested_ + ahead;
    return abi::LoadAcquire(of_.inlet.arrivals[index % abi::Inlet::kArrivals].sequence) ==
           index + 1;
  }
  // It has one.
  void TakeArrival(abi::WorkCompletion& completion);
  // Gives their slots back to the peer.
  void Release() const { of_.inlet.harvested.store(harvested_, std::memory_order_release); }

  // The QP takes no more messages. False while the peer may still be placing one.
  bool IsQuiet();
  // It is quiet, and has no arrival. Returns the receive that the peer took and never completed.
  std::optional<abi::WorkCompletion> TakeLostReceive();
  void OnDiscarded(uint32_t offers) { unarrived_claims_ += offers; }

  void SetPeer(VirtualQpn qpn) { peer_qpn_ = qpn; }
  uint32_t harvested() const { return harvested_; }
  const Setting& setting() const { return of_; }

 private:
  Setting of_;
  uint32_t harvested_ = 0;
  uint32_t unarrived_claims_ = 0;  // of its own offers
  VirtualQpn peer_qpn_{};
  std::optional<PeerWatch> watch_;
};

}  // namespace freeflow::ffl::direct
