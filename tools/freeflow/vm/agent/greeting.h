// The exchange with which the agent or its keeper starts afresh. When the host answers, the router
// has let go of all that it had of the guest.
#pragma once

#include <random>

#include "tools/freeflow/vm/link/port.h"
#include "tools/freeflow/vm/link/wire.h"

namespace freeflow::vm {

// Returns the nonce, which tells the answer from what the host has sent to an earlier agent.
inline uint64_t Greet(Wire& host) {
  std::random_device random;
  frames::FromGuest frame;
  frame.mutable_greeting()->set_version(kVersion);
  frame.mutable_greeting()->set_nonce(uint64_t{random()} << 32 | random());
  host.Send(frame);
  return frame.greeting().nonce();
}

inline frames::FromHost ParseFrame(std::string_view bytes) {
  frames::FromHost frame;
  if (!frame.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) frame.Clear();
  return frame;
}

inline bool IsWelcome(const frames::FromHost& frame, uint64_t nonce) {
  return frame.has_welcome() && frame.welcome().nonce() == nonce;
}

}  // namespace freeflow::vm
