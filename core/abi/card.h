// The direct data path on a ConnectX: the router lends a context's library the card's own queues of
// its RC QPs (docs/direct.md).
//
// The program's requests still go to the QP's rings (ring.h), which outlast routers and physical
// connections. But it is the library that takes them from there, and retires them. The router tells
// it when it may, and rules on each request that it cannot translate by itself.
//
// All of this lies in one file for each context, where places are offsets. The container can write
// anything there, so the router takes no address or size from it.
#pragma once

#include "core/abi/ring.h"

namespace freeflow::abi {

inline constexpr uint64_t kCardFileBytes = uint64_t{1} << 32;

// At the start of the file.
struct CardPage {
  static constexpr uint32_t kInvalidations = 1U << 16;

  // Then the caller wakes the library's thread, which waits on `bell`.
  void MarkForReview(QpHandle qp) {
    reviews[Raw(qp) / 64].fetch_or(uint64_t{1} << Raw(qp) % 64);
    ++bell;
  }

  uint64_t name;               // differs from every other file's
  std::atomic<uint32_t> bell;  // a futex
  std::array<std::atomic<uint64_t>, kMaxQpHandles / 64> reviews;
  std::array<uint32_t, kMaxQpHandles> links;  // the place of each QP's CardLink, or 0

  // The physical keys of windows that peers have invalidated.
  std::atomic<uint32_t> invalidations;
  std::array<PhysicalKey, kInvalidations> invalidated;
};

struct CardCqRecord {
  uint32_t consumed;  // these two are the card's doorbell record, big-endian
  uint32_t arming;
  // Bits of CqHeader::armed. The router arms the CQ so when the library writes to its eventfd.
  std::atomic<uint32_t> wanted;
};

// One CQ of the program has as many of these as its QPs need, so that none can overflow.
struct CardCq {
  uint64_t serial;
  uint32_t ring;
  uint32_t entries;
  uint32_t entry_bytes;
  uint32_t record;
};

struct CardQueues {
  PhysicalQpn qpn;
  uint32_t record;
  uint32_t sends;
  uint32_t send_blocks;
  uint32_t receives;
  uint32_t receive_entries;  // 0 with an SRQ, whose receives stay routed
  uint32_t receive_bytes;
  uint32_t doorbell;       // in its page
  uint64_t doorbell_page;  // the offset at which to map the device
  CardCq send_cq;
  CardCq receive_cq;
};

struct alignas(8) CardOrders {
  static constexpr uint8_t kSend = 1;
  static constexpr uint8_t kReceive = 2;
  static constexpr uint8_t kFlush = 4;      // the QP has failed
  static constexpr uint8_t kResetting = 8;  // what the card flushes will be posted again
  static constexpr uint8_t kTakeBack = 16;  // see CardLink::delivered

  uint32_t serial;
  uint16_t resets;  // of the physical QP, each of which empties its queues
  uint16_t bits;

  bool operator==(const CardOrders&) const = default;
};

// On the send that the library has referred.
struct CardRuling {
  uint32_t status;
  uint32_t key_epoch;
  PhysicalKey rkey;
  // Of a bind.
  PhysicalKey window_region;
  WindowType window_type;
};

struct CardLink {
  // The router's.
  CardQueues queues;
  std::atomic<CardOrders> orders;
  std::atomic<uint32_t> delivered;  // how many messages the peer has taken; it takes no more
  std::atomic<uint32_t> key_epoch;  // advances when the peer revokes an rkey
  CardRuling ruling;
  std::atomic<uint32_t> ruled;  // the referral that `ruling` is for

  // The library's. It rings the QP's doorbell after a change.
  alignas(kApart) std::atomic<CardOrders> obeyed;
  // The rings' indices after what the card has, as of `obeyed` or `referral`.
  std::atomic<uint32_t> sends_posted;
  std::atomic<uint32_t> receives_posted;
  std::atomic<uint32_t> received_messages;  // since the last reset
  std::atomic<uint32_t> referral;           // a new number for each; 0 for none
  std::atomic<uint32_t> has_failed;
};

}  // namespace freeflow::abi
