// Which sends of a paused QP can be taken back, to be sent again (core/connection/quiescer.h).
#pragma once

#include <optional>

#include "core/abi/ring.h"

namespace freeflow::abi {

// The sends that a NIC has: those of a ring from `retired` up to `taken`.
struct SendsInFlight {
  const Slots& slots;
  uint32_t retired;
  uint32_t taken;

  bool IsMessage(uint32_t index) const { return ConsumesReceive(slots.At<SendWqe>(index).opcode); }
  uint32_t CountMessages() const {
    uint32_t count = 0;
    for (uint32_t index = retired; index != taken; ++index) count += IsMessage(index);
    return count;
  }

  // Of the connection's `sent` messages, the peer has taken `delivered`. Returns how many of these
  // sends have succeeded, if it is certain that none of the others has had any effect.
  std::optional<uint32_t> CountSucceeded(uint32_t sent, uint32_t delivered) const {
    const uint32_t succeeded = delivered - (sent - CountMessages());
    if (succeeded >= taken - retired) return std::nullopt;
    for (uint32_t i = 0; i <= succeeded; ++i) {
      if (!IsMessage(retired + i)) return std::nullopt;
    }
    return succeeded;
  }
};

}  // namespace freeflow::abi
