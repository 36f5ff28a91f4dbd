// The direct data path within a host: what a context's library exports to its peers' libraries, so
// that they can carry out their requests themselves (docs/direct.md).
//
// The export is one file, which the router and each of those peers map. Any of them can write
// anything there. So each reader checks what it finds against sizes of its own, and nobody ever
// waits for a word of it without a way out. Places are offsets in that file, and 0 is none.
#pragma once

#include <cstring>

#include "core/abi/ring.h"

namespace freeflow::abi {

inline constexpr uint32_t kExportBytes = 256U << 20;

// Null unless the object and `extra_bytes` after it lie within the export.
template <typename T>
T* AtPlace(std::byte* exported, uint32_t place, uint64_t extra_bytes = 0) {
  const bool fits =
      place != 0 && place % alignof(T) == 0 && place + sizeof(T) + extra_bytes <= kExportBytes;
  return fits ? reinterpret_cast<T*>(exported + place) : nullptr;
}

// A region that lies in one piece in the process's arena.
struct ExportedRegion {
  uint32_t key;  // 0 if the entry is free. It is written last.
  PdHandle pd;
  uint64_t address;
  uint64_t origin;             // in the arena's file
  uint64_t length_and_access;  // the access flags are the lowest byte

  uint64_t length() const { return length_and_access >> 8; }
  bool Allows(PdHandle domain, uint64_t from, uint32_t bytes, uint32_t rights) const {
    const uint64_t offset = from - address;
    return pd == domain && (length_and_access & rights) == rights && offset <= length() &&
           bytes <= length() - offset;
  }
};

// A region that finds no room here stays routed.
struct RegionTable {
  static constexpr uint32_t kEntries = 16384;
  static constexpr uint32_t kProbes = 8;

  // The entry that has `stored`, among those where `key` may be.
  ExportedRegion* Find(VirtualKey key, uint32_t stored) {
    for (uint32_t i = 0; i < kProbes; ++i) {
      ExportedRegion& entry = entries[(Raw(key) + i) % kEntries];
      if (LoadAcquire(entry.key) == stored) return &entry;
    }
    return nullptr;
  }
  const ExportedRegion* Find(VirtualKey key) {
    return Raw(key) == 0 ? nullptr : Find(key, Raw(key));
  }

  std::array<ExportedRegion, kEntries> entries;
};

// At the start of the file.
struct ExportHeader {
  alignas(kApart) std::atomic<uint32_t> bell;  // a futex; see CqSignal
  alignas(kApart) RegionTable regions;
};

// The receives of an RC QP or an SRQ are offered here, and not in the ring that the router reads.
// A peer claims the next one for its message. The router claims one for a routed message, and then
// imports it into that ring. Slots as in that ring follow.
struct OfferRing {
  struct alignas(8) Claims {
    uint32_t claimed;
    uint32_t imported;  // the part of those that has gone to the router's ring
  };

  alignas(kApart) std::atomic<Claims> claims;
  alignas(kApart) uint32_t capacity;
  uint32_t sges;
  PdHandle pd;

  static constexpr uint64_t SlotBytes(uint32_t entries, uint32_t list_size) {
    return uint64_t{entries} * ReceiveStride(list_size);
  }
  Slots SlotsFor(uint32_t entries, uint32_t list_size) {
    return {reinterpret_cast<std::byte*>(this + 1), entries, ReceiveStride(list_size)};
  }
};

// Copy an offer first, and then claim it: from then on its slot may be used again.
struct OfferCopy {
  // False if the offer has yet to be written. The slots have room for `sges` entries.
  bool Read(const Slots& slots, uint32_t index, uint32_t sges) {
    auto& offer = slots.At<ReceiveWqe>(index);
    if (LoadAcquire(offer.sequence) != index + 1) return false;
    request_id = offer.request_id;
    count = std::min(__atomic_load_n(&offer.count, __ATOMIC_RELAXED), sges);
    for (uint32_t i = 0; i < count; ++i)
      std::memcpy(&list[i], PayloadOf(offer) + i * sizeof(Sge), sizeof(Sge));
    // Without this the compiler may drop the copy and read the shared bytes twice.
    asm("" : "+m"(*this));
    return true;
  }
  void WriteTo(const Slots& slots, uint32_t index) const {
    auto& entry = slots.At<ReceiveWqe>(index);
    entry.request_id = request_id;
    entry.count = count;
    std::memcpy(PayloadOf(entry), list.data(), count * sizeof(Sge));
    StoreRelease(entry.sequence, index + 1);
  }

  uint64_t request_id;
  uint32_t count;
  std::array<Sge, kMaxSges> list;
};

// Moves the next offer to `ring`, whose slots are like the offers'. False if there is none.
inline bool ImportOffer(OfferRing& offers, const Slots& ring, uint32_t sges) {
  constexpr int kTries = 16;
  const Slots slots = offers.SlotsFor(ring.capacity, sges);
  OfferRing::Claims seen = offers.claims.load();
  OfferCopy copy;
  for (int i = 0; i < kTries && copy.Read(slots, seen.claimed, sges); ++i) {
    if (!offers.claims.compare_exchange_strong(seen, {seen.claimed + 1, seen.imported + 1}))
      continue;
    copy.WriteTo(ring, seen.imported);
    return true;
  }
  return false;
}

// How peers draw attention to a CQ.
struct CqSignal {
  // A copy of CqHeader::armed. A peer whose message matches sets `fired` so, and rings the bell.
  alignas(kApart) std::atomic<uint32_t> armed;
  std::atomic<uint32_t> fired;
  alignas(kApart) std::atomic<uint64_t> pending;  // see Inlet::pending_bit
};

// The completion of a receive that a peer has claimed.
struct Arrival {
  uint32_t sequence;
  uint32_t length;
  uint64_t request_id;
  uint32_t immediate;
  uint32_t direct_claims;  // of its OfferRing, with this one
  CompletionOpcode opcode;
  uint8_t flags;
  std::array<uint8_t, 6> reserved;
};

// Bits of Inlet::grant, below the ticket. The lowest are those of EffectiveRights().
inline constexpr uint64_t kTakesMessages = 128;  // the router holds none of the QP's receives
inline constexpr uint64_t kTicketMask = ~uint64_t{0xff};

// The receiving side of one RC QP.
struct Inlet {
  static constexpr uint32_t kArrivals = 128;
  static constexpr uint32_t kAnyKey = UINT32_MAX;
  enum class Door : uint32_t {
    kOpen,
    kShut,
    // The owner has stopped waiting for the request under way, and has left these pages.
    kAbandoned,
  };

  // The router's: the ticket of the peer that may send, and what it may do. 0 for none.
  alignas(kApart) std::atomic<uint64_t> grant;
  // The owner's.
  std::atomic<Door> door;
  PdHandle pd;
  uint32_t offers;  // places
  uint32_t signal;
  uint64_t pending_bit;  // to set after each arrival; 0 if the owner polls this inlet anyway
  uint32_t has_events;
  alignas(kApart) std::atomic<uint32_t> harvested;

  // The peer's. It sets `busy` before it looks at anything above: to a serial number over the rkey
  // that it uses, or over kAnyKey. The owner withdraws something, and then waits for `busy` to
  // change.
  alignas(kApart) std::atomic<uint64_t> busy;
  // The router gives this as the `vendor_error` of each receive's CQE, which orders the two kinds.
  std::atomic<uint32_t> delivered;
  // If the peer dies in a message, these say which receive it had.
  uint32_t claimed_for;  // the arrival's sequence
  uint64_t claimed_request_id;
  alignas(kApart) std::array<Arrival, kArrivals> arrivals;
};

}  // namespace freeflow::abi
