// The way to one other host's NIC. It outlives the streams that carry it. frame.h has the protocol.
#pragma once

#include <optional>
#include <set>

#include "backends/soft/ack_delay.h"
#include "backends/soft/stream_buffers.h"
#include "backends/soft/wire_turns.h"

namespace freeflow::soft {

struct PortState;
struct QueuePair;

// What starts afresh with each stream.
struct Channel {
  Stream* stream = nullptr;
  Inbox in;
  Outbox out;
  bool readable = false;
  bool full = false;  // until the stream says otherwise

  uint32_t charged = 0;  // the cost of the requests that were written
  uint32_t settled_by_peer = 0;
  uint32_t settled = 0;

  // A success that has not been written, and may yet cover more.
  std::optional<Frame> ack;
  Time ack_due{};
  bool ack_held = false;
  AckDelay ack_delay;

  // Both keep frames in order.
  void ReleaseAck();
  void Put(Frame frame);
};

struct Wire {
  nic::Address peer;
  Channel channel;
  std::set<PhysicalQpn> members;
  WireTurns ready;      // those that may have something to write
  bool active = false;  // it is in PortState::active_wires
  Time last_heard{};
  Time last_written{};
};

// A QP's part, on either side.
struct WireEnd {
  struct SavedAtomic {
    uint32_t sequence;
    uint64_t value;
  };

  Wire* wire = nullptr;
  bool ready = false;

  uint32_t attempt = 0;
  uint32_t unanswered = 0;  // the number of the slice at QueuePair::sent_bytes
  uint32_t unwritten = 0;   // the number of the slice at the next two
  uint32_t next_send = 0;
  uint32_t next_offset = 0;
  uint32_t reads_away = 0;
  uint32_t atomics_away = 0;
  // The slices that may be without a reply, times two. A refusal sets it to one slice, and each
  // success adds a half, so that no more is refused than has been taken.
  uint32_t half_window = UINT32_MAX / 2;
  uint8_t refusals = 0;  // in a row
  bool must_probe = false;
  bool probe_out = false;
  Time waiting_since = kNever;

  uint32_t expected = 0;
  std::optional<uint32_t> busy_attempt;  // the last that got kBusy
  std::vector<SavedAtomic> atomics;
  std::optional<Answer> fatal;  // to the expected slice, which failed the QP
};

// The next poll looks at the wire.
void Activate(PortState& port, Wire& wire);

// The QP has a peer on another host, or no longer has.
void JoinWire(PortState& port, QueuePair& qp);
void LeaveWire(PortState& port, QueuePair& qp);

// See NetworkNic::Attach().
void AttachStream(PortState& port, const nic::Address& peer, Stream* stream);

void PostWireDatagram(PortState& port, const nic::Address& to, std::span<const std::byte> datagram);
// A wire that has stopped moving holds up no other: it drops datagrams instead.
bool WiresHaveRoom(const PortState& port);

// The two halves of a poll. After the second, no wire refers to a program's memory. It returns when
// to poll again.
void ReadWires(PortState& port);
Time WriteWires(PortState& port);

}  // namespace freeflow::soft
