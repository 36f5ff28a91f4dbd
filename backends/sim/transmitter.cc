#include "backends/sim/transmitter.h"

#include <algorithm>

#include "backends/sim/requester.h"
#include "backends/sim/responder.h"

namespace freeflow::roce {
namespace {

constexpr Lane kDatagramLane = Raw(nic::Priority::kNormal);

Picos NextPacketAt(const QueuePair& qp) {
  if (!qp.IsConnected()) return kNoTime;
  const Picos due = qp.responder.responses.empty() ? NextRequestAt(qp) : Picos{};
  return due == kNoTime ? kNoTime : std::max(due, qp.congestion->NextSendAt());
}

uint8_t LanesThatMaySend(const Uplink& uplink) {
  uint8_t lanes = uplink.datagrams.empty() ? 0 : 1 << kDatagramLane;
  for (Lane lane = 0; lane < kDataLanes; ++lane) lanes |= !uplink.lines[lane].empty() << lane;
  return lanes & uplink.port->open_lanes();
}

void Transmit(NicState& nic, Uplink& uplink, Packet& packet) {
  nic.network.counters.sent_bytes += packet.wire_bytes;
  if (packet.lane != kControlLane) uplink.turns.Charge(packet.lane, packet.wire_bytes);
  uplink.port->Transmit(packet);
}

void ServeQp(NicState& nic, Uplink& uplink, QueuePair& qp) {
  qp.in_line = false;
  if (NextPacketAt(qp) > nic.now()) return Offer(nic, qp);
  qp.responded_last =
      !qp.responder.responses.empty() && (!qp.responded_last || NextRequestAt(qp) > nic.now());
  if (Packet* packet = qp.responded_last ? &MakeResponse(nic, qp) : MakeRequest(nic, qp)) {
    qp.congestion->OnSend(*packet, nic.now());
    Transmit(nic, uplink, *packet);
  }
  Settle(nic, qp);
}

void ServeLane(NicState& nic, Uplink& uplink, Lane lane) {
  std::deque<PhysicalQpn>& line = uplink.lines[lane];
  if (lane == kDatagramLane && !uplink.datagrams.empty() &&
      (line.empty() || !uplink.sent_datagram_last)) {
    uplink.sent_datagram_last = true;
    if (nic.waiting_datagrams-- == kRoomForDatagrams) nic.hooks.wake();
    return Transmit(nic, uplink, uplink.datagrams.Pop());
  }
  uplink.sent_datagram_last = false;
  QueuePair* qp = nic.FindQp(line.front());
  line.pop_front();
  if (qp != nullptr) ServeQp(nic, uplink, *qp);
}

}  // namespace

Uplink& UplinkFor(NicState& nic, const PacketHeader& header) {
  if (nic.uplinks.size() == 1 || header.to == nic.host) return nic.uplinks.front();
  return nic.uplinks[nic.network.routes.NextPort(nic.host, header.to, header.entropy).value_or(0)];
}

void Offer(NicState& nic, QueuePair& qp) {
  if (qp.in_line) return;
  const Picos at = NextPacketAt(qp);
  if (at == kNoTime) return;
  Uplink& uplink = UplinkFor(nic, qp.header);
  if (at <= std::max(nic.now(), uplink.port->free_at())) {
    qp.in_line = true;
    qp.paced_until = kNoTime;
    uplink.lines[qp.header.lane].push_back(qp.qpn);
    uplink.port->AskForTurn();
  } else if (at < qp.paced_until) {
    nic.paced.emplace(qp.paced_until = at, qp.qpn);
    nic.pacer.Set(at);
  }
}

void SendControl(NicState& nic, Packet& packet) {
  packet.lane = kControlLane;
  Uplink& uplink = UplinkFor(nic, packet);
  uplink.control.Push(packet);
  uplink.port->AskForTurn();
}

void SendDatagram(NicState& nic, Node to, std::span<const std::byte> datagram) {
  Packet& packet = nic.network.packets.Take(
      {.from = nic.host,
       .to = to,
       .entropy = Mix(nic.host, to),
       .wire_bytes = kFramingBytes + kDatagramHeaderBytes + static_cast<uint32_t>(datagram.size()),
       .kind = Packet::Kind::kDatagram,
       .lane = kDatagramLane});
  packet.payload.assign(datagram.begin(), datagram.end());
  Uplink& uplink = UplinkFor(nic, packet);
  ++nic.waiting_datagrams;
  uplink.datagrams.Push(packet);
  uplink.port->AskForTurn();
}

void ServeUplink(NicState& nic, Uplink& uplink) {
  if (!uplink.control.empty()) Transmit(nic, uplink, uplink.control.Pop());
  while (uplink.port->IsFree() && LanesThatMaySend(uplink) != 0)
    ServeLane(nic, uplink, uplink.turns.Pick(LanesThatMaySend(uplink)));
  if (!uplink.control.empty() || LanesThatMaySend(uplink) != 0) uplink.port->AskForTurn();
}

void RunPacer(NicState& nic) {
  while (!nic.paced.empty() && nic.paced.top().first <= nic.now()) {
    const auto [at, qpn] = nic.paced.top();
    nic.paced.pop();
    QueuePair* qp = nic.FindQp(qpn);
    if (qp == nullptr || qp->paced_until != at) continue;
    qp->paced_until = kNoTime;
    Offer(nic, *qp);
  }
  if (!nic.paced.empty()) nic.pacer.Set(nic.paced.top().first);
}

}  // namespace freeflow::roce
