// A RoCE v2 packet, with its headers as fields. It has the size on the wire of the real one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "backends/sim/topology.h"
#include "core/nic/nic.h"

namespace freeflow::roce {

// Preamble and gap (20), Ethernet and its checksum (18), IPv4 (20), UDP (8), BTH (12) and ICRC (4).
inline constexpr uint32_t kFramingBytes = 82;
inline constexpr uint32_t kRdmaHeaderBytes = 16;    // RETH
inline constexpr uint32_t kAtomicHeaderBytes = 28;  // AtomicETH
inline constexpr uint32_t kAckHeaderBytes = 4;      // AETH
inline constexpr uint32_t kImmediateBytes = 4;
inline constexpr uint32_t kDatagramHeaderBytes = 8;  // DETH
inline constexpr uint32_t kAckBytes = kFramingBytes + kAckHeaderBytes;
inline constexpr uint32_t kNoticeBytes = kFramingBytes + 16;
inline constexpr uint32_t kPauseBytes = 84;
inline constexpr uint32_t kLargestFrameBytes = nic::kMaxDatagramBytes + 128;

inline uint32_t PacketsFor(uint32_t bytes, uint32_t mtu) {
  return bytes == 0 ? 1 : (bytes - 1) / mtu + 1;
}

// Data has a lane for each nic::Priority. The control lane goes first and is never paused.
using Lane = uint8_t;
inline constexpr Lane kDataLanes = 3;
inline constexpr Lane kControlLane = kDataLanes;

// What a switch tells of the port by which a packet has left.
struct HopRecord {
  Picos at;
  uint64_t sent_bytes;
  uint64_t queued_bytes;
  uint64_t bits;
};

struct PacketHeader {
  enum class Kind : uint8_t {
    kRequest,
    kResponse,  // to a READ or an atomic
    // In these, `psn` is the first that the responder has not carried out.
    kAck,
    kSequenceNak,
    kRnrNak,
    kRefusal,
    kNotice,  // of congestion
    kDatagram,
    // These two cross one link, and are about `lane`.
    kPause,
    kResume,
  };

  // Switches read no further than this group.
  Node from = 0;
  Node to = 0;
  uint32_t entropy = 0;  // the UDP source port's part in ECMP
  uint32_t wire_bytes = 0;
  uint32_t entry_port = 0;  // at the switch that holds it
  Kind kind = Kind::kRequest;
  Lane lane = kControlLane;
  bool markable = false;
  bool marked = false;
  bool records_hops = false;

  bool wants_ack = false;
  QpType type = QpType::kRc;
  Status refusal = Status::kSuccess;
  uint8_t rnr_timer = 0;
  PhysicalQpn from_qpn{};
  PhysicalQpn to_qpn{};
  uint32_t offset = 0;  // of its payload in the message
  uint32_t length = 0;
  uint64_t psn = 0;    // too wide to wrap round
  uint64_t stamp = 0;  // congestion control's own

  bool IsPfc() const { return kind >= Kind::kPause; }
};

struct Packet;

struct PacketPlace {
  Packet* next = nullptr;
  Picos arrives_at{};
};

// All that a hop reads is in one cache line.
struct alignas(64) Packet : PacketPlace, PacketHeader {
  nic::SendRequest request{};      // of a request, without its segments
  std::vector<std::byte> payload;  // if the fabric carries bytes
  std::vector<HopRecord> hops;
};

class PacketQueue {
 public:
  bool empty() const { return first_ == nullptr; }
  const Packet& front() const { return *first_; }

  void Push(Packet& packet) {
    packet.next = nullptr;
    (empty() ? first_ : last_->next) = &packet;
    last_ = &packet;
  }
  Packet& Pop() { return *std::exchange(first_, first_->next); }

  uint64_t CountBytes() const {
    uint64_t bytes = 0;
    for (const Packet* packet = first_; packet != nullptr; packet = packet->next)
      bytes += packet->IsPfc() ? 0 : packet->wire_bytes;
    return bytes;
  }

 private:
  Packet* first_ = nullptr;
  Packet* last_ = nullptr;
};

// It owns all packets.
class PacketPool {
 public:
  Packet& Take(const PacketHeader& header) {
    Packet& packet =
        free_ == nullptr ? packets_.emplace_back() : *std::exchange(free_, free_->next);
    static_cast<PacketHeader&>(packet) = header;
    return packet;
  }
  void Return(Packet& packet) { packet.next = std::exchange(free_, &packet); }

 private:
  std::deque<Packet> packets_;
  Packet* free_ = nullptr;
};

}  // namespace freeflow::roce
