// Decides what a NIC's ports send. Control packets go first. Within a lane, the QPs that congestion
// control lets send take turns of one packet, whoever owns them.
#pragma once

#include "backends/sim/nic_state.h"

namespace freeflow::roce {

inline constexpr uint32_t kRoomForDatagrams = 64;

// The QP may have a packet to send, or may send it sooner than it could.
void Offer(NicState& nic, QueuePair& qp);
void SendControl(NicState& nic, QueuePair& qp, Packet& packet);
// A datagram or a TCP segment.
void SendPlain(NicState& nic, Packet& packet);
void SendDatagram(NicState& nic, Node to, std::span<const std::byte> datagram);

Uplink& UplinkOf(NicState& nic, QueuePair& qp);
void ServeUplink(NicState& nic, Uplink& uplink);
void RunPacer(NicState& nic);

}  // namespace freeflow::roce
