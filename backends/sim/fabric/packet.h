// A RoCE v2 packet, with its headers as fields. It has the size on the wire of the real one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "backends/sim/fabric/settings.h"
#include "core/nic/nic.h"

namespace freeflow::roce {

inline constexpr uint32_t kRdmaHeaderBytes = 16;    // RETH
inline constexpr uint32_t kAtomicHeaderBytes = 28;  // AtomicETH
inline constexpr uint32_t kAckHeaderBytes = 4;      // AETH
inline constexpr uint32_t kImmediateBytes = 4;
inline constexpr uint32_t kDatagramHeaderBytes = 8;  // DETH
inline constexpr uint32_t kCnpBytes = 16;

inline uint32_t PacketsFor(uint32_t bytes, uint32_t mtu) {
  return bytes == 0 ? 1 : (bytes - 1) / mtu + 1;
}

// It goes first, and is never paused.
inline constexpr Lane kControlLane = kDataLanes;
using Lanes = uint16_t;  // a bit for each

struct PacketHeader {
  enum class Kind : uint8_t {
    kRequest,
    kResponse,  // to a READ or an atomic
    // In the next five, `psn` is the first that the responder has not carried out.
    kAck,
    kSequenceNak,
    kSelectiveNak,  // `length` packets are missing, from `offset` after `psn` on
    kRnrNak,
    kRefusal,
    kEcho,  // an ACK that only congestion control needs
    kCnp,
    kDatagram,
    kIp,  // of a host's TCP stack. The payload is the whole IPv4 packet.
    // These two cross one link, and are about `lane`.
    kPause,
    kResume,
  };

  // Why a request is sent.
  enum class Cause : uint8_t {
    kFirst,
    kGoingBack,
    kMissing,          // the responder has reported it missing
    kMissingResponse,  // it asks for that one packet of a response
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
  bool is_echo = false;  // it has a data packet's `length`, `sequence`, `sent_at` and `hops`
  bool echoes_mark = false;
  Cause cause = Cause::kFirst;
  QpType type = QpType::kRc;
  Status refusal = Status::kSuccess;
  uint8_t rnr_timer = 0;
  PhysicalQpn from_qpn{};
  PhysicalQpn to_qpn{};
  uint32_t offset = 0;  // of its payload in the message
  uint32_t length = 0;
  uint64_t psn = 0;  // too wide to wrap round
  // These two are for congestion control.
  uint64_t sequence = 0;
  Picos sent_at{};

  bool IsData() const { return kind <= Kind::kResponse; }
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
  std::vector<congestion::Hop> hops;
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
  // In the order of `arrives_at`. Most packets belong at the end.
  void Insert(Packet& packet) {
    if (empty() || last_->arrives_at <= packet.arrives_at) return Push(packet);
    Packet** place = &first_;
    while ((*place)->arrives_at <= packet.arrives_at) place = &(*place)->next;
    packet.next = std::exchange(*place, &packet);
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
