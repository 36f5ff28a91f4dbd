// A connection to the router's admin socket (protocol.h).
#pragma once

#include <chrono>
#include <deque>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "ffr/admin/host_folder.h"
#include "ffr/os/result.h"
#include "ffr/os/unique_fd.h"

namespace freeflow::admin {

class Client {
 public:
  struct Reply {
    nlohmann::json fields;
    std::vector<os::UniqueFd> descriptors;
  };

  static os::Result<Client> Connect(const HostFolder& folder);
  // True if a failure of Connect() means just that no router runs there.
  static bool MeansNoRouter(const os::Failure& failure);

  // How long a call waits for its reply. It starts as 15 s.
  void SetPatience(std::chrono::seconds patience);

  // A refusal by the router is a failure whose `error` is 0.
  os::Result<Reply> Call(nlohmann::json request, std::span<const int> descriptors = {});
  // For a request that has no reply.
  os::MaybeFailure Send(nlohmann::json request, std::span<const int> descriptors = {});
  // Does not wait. Null if there is none, and a failure once the router has gone.
  os::Result<nlohmann::json> TakeEvent();
  // It came during a call, so the descriptor does not show it.
  bool has_event() const { return !events_.empty(); }
  // The first reply with the whole of its `list`, however many packets that takes.
  os::Result<nlohmann::json> List(nlohmann::json request, const char* list);
  os::Result<nlohmann::json> Status() { return List({{"op", "status"}}, "containers"); }

  // Becomes readable when an event comes or the router goes.
  int descriptor() const { return socket_.get(); }
  // For a connection that has turned to another protocol.
  os::UniqueFd Release() { return std::move(socket_); }

 private:
  explicit Client(os::UniqueFd socket) : socket_(std::move(socket)) {}

  os::Result<Reply> Receive();

  os::UniqueFd socket_;
  std::deque<nlohmann::json> events_;
};

}  // namespace freeflow::admin
