// The Fastpath: the layout of the memory that a program and its router share.
// ring_writer.h is the program's end, and core/device/ring_reader.h the router's.
//
// Indices count up for ever and wrap at 2^32. Entry `i` lives in slot `i % capacity` and is valid
// once its `sequence` is `i + 1`, so finding new work costs one cache line and no index is shared
// on the way in. All memory starts as zeros. kProtocolVersion (control.h) covers this file too.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/abi/limits.h"
#include "core/types/ids.h"
#include "core/types/verbs.h"

namespace freeflow::abi {

inline constexpr size_t kCacheLine = 64;
// Words with different writers keep two lines apart, because processors fetch lines in pairs.
inline constexpr size_t kApart = 128;

struct Sge {
  uint64_t address;
  uint32_t length;
  VirtualKey key;
};

// Where a connection or a datagram goes.
struct Path {
  Gid destination;
  uint32_t flow_label;
  uint8_t source_index;
  uint8_t hop_limit;
  uint8_t traffic_class;
  uint8_t service_level;
  uint8_t is_global;
  uint8_t port;
  uint16_t lid;  // counts only without `is_global`

  constexpr bool IsValid() const {
    return port == kPort && (is_global != 0 || lid != 0) && source_index < kGids;
  }
  // Fills in the GID of a path that has only a LID.
  constexpr void Complete(const Gid& own_address) {
    if (is_global != 0 || lid == 0) return;
    *this = {.destination = own_address.NeighbourWith(lid),
             .source_index = 1,
             .hop_limit = 1,
             .service_level = service_level,
             .is_global = 1,
             .port = port,
             .lid = lid};
  }
};

// Followed by its operands, if it has any of the three kinds below. Then come `count` scatter
// entries or, with send_flag::kInline, `count` bytes.
struct SendWqe {
  uint32_t sequence;
  Opcode opcode;
  uint8_t flags;
  uint16_t count;
  uint64_t request_id;
  uint64_t remote_address;  // of a bind: where the window starts
  VirtualKey rkey;          // or the key that is bound or invalidated, or a datagram's Q_Key
  uint32_t immediate;
};
static_assert(sizeof(SendWqe) == 32);

struct AtomicOperands {
  uint64_t compare_or_add;
  uint64_t swap;
};
struct BindOperands {
  uint64_t length;
  VirtualKey region;
  uint32_t access;
};
// An address handle lives in the library alone, so each datagram names its destination in full.
struct DatagramOperands {
  Path path;
  VirtualQpn qpn;
};

// Followed by `count` SGEs.
struct ReceiveWqe {
  uint32_t sequence;
  uint32_t count;
  uint64_t request_id;
};

// Laid out as `struct ibv_wc`.
struct WorkCompletion {
  uint64_t request_id;
  uint32_t status;
  uint32_t opcode;
  uint32_t vendor_error;
  uint32_t length;
  uint32_t immediate;
  VirtualQpn qpn;
  VirtualQpn source_qpn;
  uint32_t flags;
  uint16_t pkey_index;
  // These two are of a datagram.
  uint16_t source_lid;
  uint8_t
      packet_type;  // in the place of the service level, as on a ConnectX: 2 for IPv4, 1 for IPv6
  std::array<uint8_t, 3> reserved;
};

// Completing a request takes two visible steps: freeing its slot, then publishing this entry. The
// entry is staged before both, so whoever takes over from a crashed router can finish the pair and
// no request completes twice or never.
struct Cqe {
  WorkCompletion completion;
  QpHandle qp;
  uint32_t retired;  // the work queue's `retired` index with this request included
  uint32_t staged;   // equals `sequence` once the fields above are written
  uint32_t sequence;
};
static_assert(sizeof(Cqe) == kCacheLine);

// For the words inside entries, which are otherwise copied as plain bytes.
inline uint32_t LoadAcquire(const uint32_t& word) {
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}
inline void StoreRelease(uint32_t& word, uint32_t value) {
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
}

// What a program does after it has posted receives.
enum class ReceiveNotice : uint32_t {
  kNone = 0,  // the router looks when a message comes
  kRing = 1,
  // The NIC must have them before the peer sends, which may be as soon as the program goes on.
  kRingAndWait = 2,
};

// What the router tells the library of a QP's direct path (direct.h).
struct DirectRoute {
  // Not 0 while the library may carry out sends itself. The next two are valid while it stays so.
  std::atomic<uint64_t> ticket;
  std::atomic<uint64_t> peer_export;  // for FetchExport
  std::atomic<uint32_t> peer_inlet;
  std::atomic<uint16_t> has_peer;  // its QP exists, and so does its process
  std::atomic<uint16_t> has_failed;
};

// What the library has carried out itself. Nobody can check it.
struct DirectCounters {
  std::atomic<uint64_t> requests;
  std::atomic<uint64_t> bytes;
};

// The router writes these, but for what says otherwise. An SRQ has one too, and uses the words
// about receives.
struct QpHeader {
  // Set while the router will find new sends without a doorbell.
  alignas(kApart) std::atomic<uint32_t> sends_watched;
  std::atomic<ReceiveNotice> receive_notice;
  DirectRoute route;
  // The library's: places in its export.
  std::atomic<uint32_t> inlet;
  std::atomic<uint32_t> offers;
  // The first entry that has not completed. What lies from here on is unfinished. An SRQ's receives
  // can complete out of order, and there this is how many have.
  alignas(kApart) std::atomic<uint32_t> sends_retired;
  alignas(kCacheLine) DirectCounters carried;  // the library's
  alignas(kApart) std::atomic<uint32_t> receives_retired;
  // The first receive that a program with kRingAndWait has to wait for.
  std::atomic<uint32_t> receives_at_nic;
};

static_assert(sizeof(QpHeader) == 3 * kApart);

// Bits of CqHeader::armed.
inline constexpr uint32_t kArmedForSolicited = 1;
inline constexpr uint32_t kArmedForAny = 2;

struct CqHeader {
  alignas(kApart) std::atomic<uint32_t> consumed;
  // The program sets bits; the router clears them as it sends the event.
  alignas(kApart) std::atomic<uint32_t> armed;
};

enum class RouterState : uint32_t {
  kAsleep = 0,   // a doorbell needs a write to the eventfd too
  kWaking = 1,   // that write is on its way
  kPolling = 2,  // the router is looking at this page
  kWakeDeferred =
      3,      // asleep for a short time only, so that write can be left until the program waits
  kOwed = 4,  // and one has been left
};

inline constexpr uint32_t kDoorbells = kMaxQpHandles + kMaxSrqHandles;
constexpr uint32_t DoorbellOf(QpHandle qp) { return Raw(qp); }
constexpr uint32_t DoorbellOf(SrqHandle srq) { return kMaxQpHandles + Raw(srq); }

// The connections whose other ends have been given a context's export, and so its arena. They can
// reach that until the library moves it and clears this list. The list is here so that it outlives
// routers; a program that spoils it loses only its own protection.
struct Exposure {
  enum class Caller : uint16_t { kNone, kOwn, kPeer };  // by RDMA-CM
  struct Entry {
    Gid own;
    Gid peer;
    uint16_t port;
    Caller caller;
    bool operator==(const Entry&) const = default;
  };

  std::atomic<uint32_t> count;     // one more than there is room for, if some are not listed
  std::atomic<uint32_t> is_stuck;  // one of them has stopped in the middle of a request
  std::array<Entry, 92> entries;
};

// One per context.
struct DoorbellPage {
  static constexpr long kNapNanoseconds = 150'000;

  alignas(kApart) std::atomic<RouterState> router_state;
  // Set while there are too few cores for all who spin: a program that waits should yield.
  std::atomic<uint32_t> crowded;
  // Above 0 while cores are that short and its sends will take long. A program that waits may take
  // one away and sleep for kNapNanoseconds.
  std::atomic<uint32_t> naps;
  std::atomic<uint32_t> port_down;
  uint32_t reserved;
  std::atomic<uint32_t> lid;
  // One more than the CPU that the program last posted or polled on. Only a hint.
  alignas(kApart) std::atomic<uint32_t> program_cpu;
  // A bit per queue, under two levels that say which words have bits.
  alignas(kApart) std::atomic<uint64_t> top;
  std::array<std::atomic<uint64_t>, kDoorbells / 64 / 64> groups;
  std::array<std::atomic<uint64_t>, kDoorbells / 64> queues;
  DirectCounters carried;  // by QPs that have gone
  Exposure exposure;
};
static_assert(sizeof(DoorbellPage) <= size_t{3} * 4096, "every library gives it that much");

// Where the slots of one ring are.
struct Slots {
  std::byte* base = nullptr;
  uint32_t capacity = 0;  // a power of two
  uint32_t stride = 0;

  template <typename Entry>
  Entry& At(uint32_t index) const {
    return *reinterpret_cast<Entry*>(base + size_t{index & (capacity - 1)} * stride);
  }
};

template <typename Entry>
std::byte* PayloadOf(Entry& entry) {
  return reinterpret_cast<std::byte*>(&entry + 1);
}

struct QpCapacity {
  uint32_t sends;
  uint32_t receives;
  uint32_t send_sges;
  uint32_t receive_sges;
  uint32_t inline_bytes;

  constexpr bool Within(const Limits& limits) const {
    return sends <= limits.queue_depth && receives <= limits.queue_depth &&
           send_sges <= limits.sges && receive_sges <= limits.sges &&
           inline_bytes <= limits.inline_bytes;
  }
};

constexpr uint32_t RoundUp(size_t size, size_t unit) {
  return static_cast<uint32_t>((size + unit - 1) / unit * unit);
}

constexpr uint32_t ReceiveStride(uint32_t sges) {
  return RoundUp(sizeof(ReceiveWqe) + sges * sizeof(Sge), kCacheLine / 2);
}

// A QP's memory: its header, the send slots, then the receive slots.
class QpLayout {
 public:
  // `asked` is within the limits.
  constexpr QpLayout(QpType type, const QpCapacity& asked) : granted_(asked) {
    const uint32_t list_bytes = asked.send_sges * sizeof(Sge);
    granted_.sends = std::bit_ceil(asked.sends);
    granted_.receives = std::bit_ceil(asked.receives);
    granted_.inline_bytes = std::max(asked.inline_bytes, list_bytes);
    static_assert(sizeof(BindOperands) <= sizeof(AtomicOperands));
    const size_t payload_bytes =
        type == QpType::kUd
            ? sizeof(DatagramOperands) + granted_.inline_bytes
            : std::max<size_t>(granted_.inline_bytes, sizeof(AtomicOperands) + list_bytes);
    send_stride_ = RoundUp(sizeof(SendWqe) + payload_bytes, kCacheLine);
  }

  constexpr const QpCapacity& granted() const { return granted_; }
  constexpr size_t size_bytes() const {
    return ReceiveOffset() + size_t{granted_.receives} * ReceiveStride(granted_.receive_sges);
  }
  Slots SendSlots(std::byte* memory) const {
    return {memory + sizeof(QpHeader), granted_.sends, send_stride_};
  }
  Slots ReceiveSlots(std::byte* memory) const {
    return {memory + ReceiveOffset(), granted_.receives, ReceiveStride(granted_.receive_sges)};
  }

 private:
  constexpr size_t ReceiveOffset() const {
    return sizeof(QpHeader) + size_t{granted_.sends} * send_stride_;
  }

  QpCapacity granted_;
  uint32_t send_stride_ = 0;
};

// An SRQ's memory: its header, then the slots.
class SrqLayout {
 public:
  // Both are within the limits.
  constexpr SrqLayout(uint32_t receives, uint32_t sges)
      : capacity_(std::bit_ceil(receives)), stride_(ReceiveStride(sges)) {}

  constexpr uint32_t capacity() const { return capacity_; }
  constexpr size_t size_bytes() const { return sizeof(QpHeader) + size_t{capacity_} * stride_; }
  Slots EntrySlots(std::byte* memory) const {
    return {memory + sizeof(QpHeader), capacity_, stride_};
  }

 private:
  uint32_t capacity_;
  uint32_t stride_;
};

// A CQ's memory: its header, then the slots.
class CqLayout {
 public:
  // `entries` is within the limits.
  explicit constexpr CqLayout(uint32_t entries) : capacity_(std::bit_ceil(entries)) {}

  constexpr uint32_t capacity() const { return capacity_; }
  constexpr size_t size_bytes() const { return sizeof(CqHeader) + size_t{capacity_} * sizeof(Cqe); }
  Slots EntrySlots(std::byte* memory) const {
    return {memory + sizeof(CqHeader), capacity_, sizeof(Cqe)};
  }

 private:
  uint32_t capacity_;
};

// The three steps that Cqe describes. The slot at `index` is free.
[[gnu::always_inline]] inline void PublishCompletion(const Slots& slots, uint32_t index,
                                                     const WorkCompletion& completion, QpHandle qp,
                                                     std::atomic<uint32_t>& retired_word,
                                                     uint32_t retired) {
  auto& entry = slots.At<Cqe>(index);
  // Field by field. A whole copy goes over the stack, and its wide loads then wait for all earlier
  // stores, among them the last completion's, whose cache line the program holds.
  WorkCompletion& to = entry.completion;
  to.request_id = completion.request_id;
  to.status = completion.status;
  to.opcode = completion.opcode;
  to.vendor_error = completion.vendor_error;
  to.length = completion.length;
  to.immediate = completion.immediate;
  to.qpn = completion.qpn;
  to.source_qpn = completion.source_qpn;
  to.flags = completion.flags;
  to.pkey_index = completion.pkey_index;
  to.source_lid = completion.source_lid;
  to.packet_type = completion.packet_type;
  to.reserved = {};
  entry.qp = qp;
  entry.retired = retired;
  StoreRelease(entry.staged, index + 1);
  retired_word.store(retired, std::memory_order_release);
  StoreRelease(entry.sequence, index + 1);
}

}  // namespace freeflow::abi
