// Moves a packet's payload out of and into registered memory. Keys are checked for every packet,
// since a region can go in the middle of a message, and whether or not the fabric carries bytes.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "backends/sim/nic_state.h"

namespace freeflow::roce {

// Both take the part of the packet's payload that starts at `done`, and are false if the memory has
// gone.
inline bool Load(const NicState& nic, Packet& packet, uint32_t done, const emulated::Buffer& from) {
  if (!nic.settings.carries_bytes) return true;
  packet.payload.resize(packet.length);
  std::copy_n(from.data, from.length, packet.payload.data() + done);
  return !IsLost(from.loss);
}

inline bool Store(const NicState& nic, const Packet& packet, uint32_t done,
                  const emulated::Buffer& to, uint64_t address) {
  if (nic.settings.carries_bytes) std::copy_n(packet.payload.data() + done, to.length, to.data);
  if (nic.hooks.placed) nic.hooks.placed(address, to.length);
  return !IsLost(to.loss);
}

// Calls `move(done, buffer, address)` for each piece of the packet's part of an SGE list that is
// long enough. False if a key gives no such rights.
template <typename Move>
bool ForEachPiece(NicState& nic, PhysicalPd pd, const nic::Sge* sge, const Packet& packet,
                  uint32_t rights, const Move& move) {
  uint32_t skip = packet.offset;
  for (uint32_t done = 0; done != packet.length; ++sge) {
    const uint32_t skipped = std::min(skip, sge->length);
    const uint32_t length = std::min(packet.length - done, sge->length - skipped);
    skip -= skipped;
    if (length == 0) continue;
    const uint64_t address = sge->address + skipped;
    const emulated::Buffer buffer = nic.keys.Resolve(pd, sge->key, address, length, rights);
    if (buffer.data == nullptr || !move(done, buffer, address)) return false;
    done += length;
  }
  return true;
}

inline bool Gather(NicState& nic, PhysicalPd pd, const nic::SendRequest& send, Packet& packet) {
  if ((send.flags & send_flag::kInline) != 0) {
    const std::byte* from = send.inline_bytes + packet.offset;
    packet.payload.assign(from, from + packet.length);
    return true;
  }
  return ForEachPiece(nic, pd, send.sges, packet, 0,
                      [&](uint32_t done, const emulated::Buffer& from, uint64_t /*address*/) {
                        return Load(nic, packet, done, from);
                      });
}

inline bool Scatter(NicState& nic, PhysicalPd pd, const nic::Sge* sges, const Packet& packet) {
  return ForEachPiece(nic, pd, sges, packet, access_flag::kLocalWrite,
                      [&](uint32_t done, const emulated::Buffer& to, uint64_t address) {
                        return Store(nic, packet, done, to, address);
                      });
}

}  // namespace freeflow::roce
