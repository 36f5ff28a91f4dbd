#include "backends/sim/transmitter.h"

#include <algorithm>

#include "backends/sim/requester.h"
#include "backends/sim/responder.h"

namespace freeflow::roce {
namespace {

Picos NextPacketAt(const QueuePair& qp) {
  if (!qp.IsConnected()) return kNoTime;
  const Picos due = qp.responder.responses.empty() ? NextRequestAt(qp) : Picos{};
  return due == kNoTime ? kNoTime : std::max(due, qp.throttle->next_send_at());
}

Lanes LanesThatMaySend(const Uplink& uplink) {
  return uplink.busy_lanes & uplink.port->open_lanes();
}

// An ACK in a paused lane would use up the switch's headroom.
bool MaySendControl(const Uplink& uplink) {
  return !uplink.control.empty() &&
         (uplink.port->open_lanes() >> uplink.control.front().lane & 1) != 0;
}

Uplink& UplinkFor(NicState& nic, const PacketHeader& header) {
  if (nic.uplinks.size() == 1 || header.to == nic.host) return nic.uplinks.front();
  return nic.uplinks[nic.network.routes.NextPort(nic.host, header.to, header.entropy).value_or(0)];
}

void Transmit(NicState& nic, Uplink& uplink, Packet& packet) {
  nic.network.counters.sent_bytes += packet.wire_bytes;
  uplink.port->Transmit(packet);
}

void TransmitInLane(NicState& nic, Uplink& uplink, Packet& packet) {
  uplink.turns.Charge(packet.lane, nic.network.CostOf(packet));
  Transmit(nic, uplink, packet);
}

void ServeQp(NicState& nic, Uplink& uplink, QueuePair& qp) {
  qp.in_line = false;
  if (NextPacketAt(qp) > nic.now()) return Offer(nic, qp);
  qp.responded_last =
      !qp.responder.responses.empty() && (!qp.responded_last || NextRequestAt(qp) > nic.now());
  if (Packet* packet = qp.responded_last ? &MakeResponse(nic, qp) : MakeRequest(nic, qp)) {
    qp.throttle->OnSend(*packet);
    TransmitInLane(nic, uplink, *packet);
  }
  Settle(nic, qp);
}

void ServePlain(NicState& nic, Uplink& uplink, Packet& packet) {
  const bool is_ip = packet.kind == Packet::Kind::kIp;
  TransmitInLane(nic, uplink, packet);
  if (is_ip) return nic.network.ip->OnSent(nic.host);
  if (nic.waiting_datagrams-- == kRoomForDatagrams) nic.hooks.wake();
}

void ServeLane(NicState& nic, Uplink& uplink, Lane lane) {
  Uplink::Line& line = uplink.lines[lane];
  uplink.sent_plain_last = !line.plain.empty() && (line.qps.empty() || !uplink.sent_plain_last);
  if (uplink.sent_plain_last) {
    ServePlain(nic, uplink, line.plain.Pop());
  } else {
    QueuePair* qp = nic.FindQp(line.qps.front());
    line.qps.pop_front();
    if (qp != nullptr) ServeQp(nic, uplink, *qp);
  }
  if (line.plain.empty() && line.qps.empty()) uplink.busy_lanes &= ~(1 << lane);
}

// Returns the uplink if the QP has joined its line.
Uplink* Enqueue(NicState& nic, QueuePair& qp) {
  if (qp.in_line) return nullptr;
  const Picos at = NextPacketAt(qp);
  if (at == kNoTime) return nullptr;
  Uplink& uplink = UplinkOf(nic, qp);
  if (at <= std::max(nic.now(), uplink.port->free_at())) {
    qp.in_line = true;
    qp.paced_until = kNoTime;
    uplink.lines[qp.header.lane].qps.push_back(qp.qpn);
    uplink.busy_lanes |= 1 << qp.header.lane;
    return &uplink;
  }
  if (at < qp.paced_until) {
    nic.paced.emplace(qp.paced_until = at, qp.qpn);
    nic.pacer.Set(at);
  }
  return nullptr;
}

}  // namespace

Uplink& UplinkOf(NicState& nic, QueuePair& qp) {
  if (std::exchange(qp.routes_version, nic.network.routes.version()) != qp.routes_version)
    qp.uplink = &UplinkFor(nic, qp.header);
  return *qp.uplink;
}

void Offer(NicState& nic, QueuePair& qp) {
  if (Uplink* uplink = Enqueue(nic, qp)) uplink->port->AskForTurn();
}

// Where ACKs queue with data in switches, the NIC still sends them first.
void SendControl(NicState& nic, QueuePair& qp, Packet& packet) {
  if (nic.settings.acks_go_first) packet.lane = kControlLane;
  if (packet.is_echo && qp.express) return qp.express->Send(packet);
  Uplink& uplink = UplinkOf(nic, qp);
  uplink.control.Push(packet);
  uplink.port->AskForTurn();
}

void SendPlain(NicState& nic, Packet& packet) {
  Uplink& uplink = UplinkFor(nic, packet);
  uplink.lines[packet.lane].plain.Push(packet);
  uplink.busy_lanes |= 1 << packet.lane;
  uplink.port->AskForTurn();
}

void SendDatagram(NicState& nic, Node to, std::span<const std::byte> datagram) {
  const auto length = static_cast<uint32_t>(datagram.size());
  Packet& packet = nic.network.packets.Take(
      {.from = nic.host,
       .to = to,
       .entropy = Mix(nic.host, to),
       .wire_bytes = nic.settings.framing.packet_bytes + kDatagramHeaderBytes + length,
       .kind = Packet::Kind::kDatagram,
       .lane = kUsualLane,
       .length = length});
  packet.payload.assign(datagram.begin(), datagram.end());
  ++nic.waiting_datagrams;
  SendPlain(nic, packet);
}

void ServeUplink(NicState& nic, Uplink& uplink) {
  if (MaySendControl(uplink)) Transmit(nic, uplink, uplink.control.Pop());
  while (uplink.port->IsFree() && LanesThatMaySend(uplink) != 0)
    ServeLane(nic, uplink, uplink.turns.Pick(LanesThatMaySend(uplink)));
  if (MaySendControl(uplink) || LanesThatMaySend(uplink) != 0) uplink.port->AskForTurn();
}

// An entry that no longer holds sets no alarm. A full window's lies far ahead, where alarms would
// pile up in the clock's queue.
void RunPacer(NicState& nic) {
  while (!nic.paced.empty()) {
    const auto [at, qpn] = nic.paced.top();
    QueuePair* qp = nic.FindQp(qpn);
    const bool holds = qp != nullptr && qp->paced_until == at;
    if (holds && at > nic.now()) return nic.pacer.Set(at);
    nic.paced.pop();
    if (!holds) continue;
    qp->paced_until = kNoTime;
    if (Uplink* uplink = Enqueue(nic, *qp))
      uplink->port->IsFree() ? ServeUplink(nic, *uplink) : uplink->port->AskForTurn();
  }
}

}  // namespace freeflow::roce
