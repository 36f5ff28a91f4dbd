// What the verbs say of a QP's states and of a message's effect, whatever carries the message.
#pragma once

#include "backends/emulated/keys.h"
#include "backends/engine/respond.h"
#include "core/nic/nic.h"

namespace freeflow::emulated {

inline bool CanMove(QpState from, QpState to) {
  using enum QpState;
  if (to == kReset) return true;
  if (to == kError) return from != kReset;
  // The core may not have heard yet that the QP has failed. It stays so.
  if (from == kError) return true;
  if (to == from) return to != kReadyToReceive;
  return Raw(to) == Raw(from) + 1 && to <= kReadyToSend;
}

// The whole message has come. Returns its receive's completion, without the tag and the id.
inline nic::Completion EndMessage(Keys& keys, const nic::SendRequest& request) {
  if (request.opcode == Opcode::kSendWithInvalidate) keys.Invalidate(request.rkey);
  return engine::ReceiveCompletionOf(request);
}

}  // namespace freeflow::emulated
