#include "backends/soft/wire.h"

#include "backends/soft/port_state.h"
#include "backends/soft/requester.h"
#include "backends/soft/wire_requester.h"
#include "backends/soft/wire_responder.h"

namespace freeflow::soft {
namespace {

// A peer that keeps to the window never makes us hold this much.
constexpr size_t kMaxUnwrittenBytes = 4 * size_t{kWindowBytes};
// Senders of datagrams wait from the first amount on. Past the second, datagrams are dropped.
constexpr size_t kDatagramWaitBytes = size_t{1} << 20;
constexpr size_t kDatagramDropBytes = 2 * size_t{kWindowBytes};
constexpr Duration kStalledAfter = std::chrono::milliseconds(100);

Wire& WireTo(PortState& port, const nic::Address& peer) {
  Wire& wire = port.wires[peer];
  wire.peer = peer;
  return wire;
}

// False if it breaks the protocol.
bool Open(PortState& port, Wire& wire, const Frame& frame, std::byte* payload) {
  if (payload == nullptr) return false;
  wire.channel.settled_by_peer = frame.settled;
  if (frame.kind == Frame::Kind::kRequest) return OnRequest(port, wire, frame, payload);
  if (frame.kind == Frame::Kind::kProbe) return OnProbe(port, wire, frame);
  if (frame.kind == Frame::Kind::kDatagram) {
    port.listener->OnDatagram(wire.peer, {payload, frame.payload_bytes});
    return true;
  }
  if (frame.kind != Frame::Kind::kReply && frame.kind != Frame::Kind::kProbeReply &&
      frame.kind != Frame::Kind::kReceivePosted)
    return false;
  QueuePair* qp = port.FindQp(frame.to);
  if (qp == nullptr || qp->remote.wire != &wire || qp->settings.peer_qpn != frame.from ||
      qp->state != QpState::kReadyToSend) {
    return true;
  }
  if (frame.kind == Frame::Kind::kReply) return OnReply(port, *qp, frame, payload);
  if (frame.kind == Frame::Kind::kProbeReply) return OnProbeReply(port, *qp, frame);
  // A responder that was busy waits for this very slice.
  if (qp->waiting_after == Answer::kBusy && !qp->remote.probe_out) qp->remote.must_probe = false;
  OnPeerPostedReceive(port, *qp);
  return true;
}

void Read(PortState& port, Wire& wire) {
  Channel& channel = wire.channel;
  channel.readable = channel.in.Fill(*channel.stream);
  while (const std::optional<Inbox::Item> item = channel.in.Take()) {
    wire.last_heard = port.now;
    if (!Open(port, wire, item->frame, item->payload) || channel.out.size() > kMaxUnwrittenBytes) {
      channel.stream->OnRejected();
      AttachStream(port, wire.peer, nullptr);
      return;
    }
  }
}

bool HoldsUpDatagrams(const PortState& port, const Wire& wire) {
  return wire.channel.out.size() >= kDatagramWaitBytes &&
         port.now < wire.last_written + kStalledAfter;
}

// Returns when the wire next needs a look, unless its stream calls first.
Time Write(PortState& port, Wire& wire) {
  Channel& channel = wire.channel;
  if (channel.stream == nullptr) return kNever;
  if (!channel.full) WriteRequests(port, wire);
  if (channel.ack && port.now >= channel.ack_due) {
    if (channel.ack_held) channel.ack_delay.OnHeldInVain();
    channel.ReleaseAck();
  }
  if (!channel.full && channel.out.size() != 0) {
    if (channel.out.Flush(*channel.stream) != 0) wire.last_written = port.now;
    channel.full = channel.out.size() != 0;
  }
  if (channel.readable || (!channel.full && CanWriteRequests(wire))) return port.now;
  return std::min(channel.ack ? channel.ack_due : kNever,
                  HoldsUpDatagrams(port, wire) ? wire.last_written + kStalledAfter : kNever);
}

}  // namespace

void Channel::ReleaseAck() {
  if (!ack) return;
  ack->settled = settled;
  out.Append(std::as_bytes(std::span(&*ack, 1)));
  ack.reset();
}

void Channel::Put(Frame frame) {
  ReleaseAck();
  frame.settled = settled;
  out.Append(std::as_bytes(std::span(&frame, 1)));
}

void Activate(PortState& port, Wire& wire) {
  if (!std::exchange(wire.active, true)) port.active_wires.push_back(&wire);
}

void JoinWire(PortState& port, QueuePair& qp) {
  qp.remote.wire = &WireTo(port, qp.settings.peer_address);
  qp.remote.wire->members.insert(qp.qpn);
}

void LeaveWire(PortState& port, QueuePair& qp) {
  Wire* wire = qp.remote.wire;
  if (wire == nullptr) return;
  wire->members.erase(qp.qpn);
  if (qp.remote.ready) wire->ready.Remove(qp.qpn);
  qp.remote = {.attempt = qp.remote.attempt + 1};
  Activate(port, *wire);
}

void AttachStream(PortState& port, const nic::Address& peer, Stream* stream) {
  Wire& wire = WireTo(port, peer);
  wire.channel = {.stream = stream, .readable = stream != nullptr};
  for (const PhysicalQpn qpn : wire.members) {
    QueuePair& qp = *port.FindQp(qpn);
    GoBack(qp);
    if (!qp.sends.empty()) port.MakeRunnable(qp);
  }
  Activate(port, wire);
}

void PostWireDatagram(PortState& port, const nic::Address& to,
                      std::span<const std::byte> datagram) {
  const auto found = port.wires.find(to);
  if (found == port.wires.end()) return;
  Channel& channel = found->second.channel;
  if (channel.stream == nullptr || channel.out.size() >= kDatagramDropBytes) return;
  channel.Put(
      {.kind = Frame::Kind::kDatagram, .payload_bytes = static_cast<uint32_t>(datagram.size())});
  channel.out.Append(datagram);
  Activate(port, found->second);
}

bool WiresHaveRoom(const PortState& port) {
  return std::ranges::none_of(port.active_wires,
                              [&](const Wire* wire) { return HoldsUpDatagrams(port, *wire); });
}

void ReadWires(PortState& port) {
  // By index, since reading one can activate another.
  for (size_t i = 0; i < port.active_wires.size(); ++i) {
    if (port.active_wires[i]->channel.readable) Read(port, *port.active_wires[i]);
  }
}

Time WriteWires(PortState& port) {
  Time next = kNever;
  std::erase_if(port.active_wires, [&](Wire* wire) {
    const Time due = Write(port, *wire);
    next = std::min(next, due);
    if (due != kNever) return false;
    wire->active = false;
    if (wire->channel.stream == nullptr && wire->members.empty())
      port.wires.erase(nic::Address{wire->peer});
    return true;
  });
  return next;
}

}  // namespace freeflow::soft
