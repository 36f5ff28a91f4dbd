// Decides what a NIC's ports send. Control packets go first. Within a lane, the QPs that congestion
// control lets send take turns of one packet, whoever owns them.
#pragma once

#include "backends/sim/nic_state.h"

namespace freeflow::roce {

inline constexpr uint32_t kRoomForDatagrams = 64;

// The QP may have a packet to send, or may send it sooner than it could.
void Offer(NicState& nic, QueuePair& qp);
void SendControl(NicState& nic, Packet& packet);
void SendDatagram(NicState& nic, Node to, std::span<const std::byte> datagram);

Uplink& UplinkFor(NicState& nic, const PacketHeader& header);
void ServeUplink(NicState& nic, Uplink& uplink);
void RunPacer(NicState& nic);

}  // namespace freeflow::roce
