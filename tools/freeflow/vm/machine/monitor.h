// QEMU's machine protocol, QMP.
#pragma once

#include <deque>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::vm {

class Monitor {
 public:
  explicit Monitor(os::UniqueFd socket) : socket_(std::move(socket)) {}

  // These two wait. The code of a failure is ESRCH once QEMU has gone.
  Result<nlohmann::json> Call(const std::string& command,
                              const nlohmann::json& arguments = nlohmann::json::object());
  // Earlier events are dropped.
  Result<> AwaitEvent(const std::string& name);

  // None if no event is waiting.
  std::optional<nlohmann::json> TakeEvent();
  // Minus one once QEMU has gone.
  int descriptor() const { return socket_.get(); }

 private:
  // `flags` are those of recv().
  std::optional<nlohmann::json> Receive(int flags);

  os::UniqueFd socket_;
  std::string unread_;
  std::deque<nlohmann::json> events_;
};

}  // namespace freeflow::vm
