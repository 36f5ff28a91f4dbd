// A connection to the router's admin socket (protocol.h).
#pragma once

#include <chrono>
#include <deque>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "core/types/result.h"
#include "ffo/base/host/host_folder.h"
#include "ffo/base/os/unique_fd.h"
#include "ffr/protocol/protocol.h"

namespace freeflow::admin {

class Client {
 public:
  struct Reply {
    nlohmann::json fields;
    std::vector<os::UniqueFd> descriptors;
  };

  static Result<Client> Connect(const HostFolder& folder);
  // True if a failure of Connect() means just that no router runs there.
  static bool MeansNoRouter(const Failure& failure);

  // How long a call waits for its reply. It starts as 15 s.
  void SetTimeout(std::chrono::seconds time_limit);

  // A refusal by the router is a failure whose `code` is 0.
  template <typename Request>
  Result<Reply> Call(const Request& request, std::span<const int> descriptors = {}) {
    return CallWith(WithOp(request), descriptors);
  }
  // For a request that has no reply.
  template <typename Request>
  Result<> Send(const Request& request) {
    return SendFields(WithOp(request), {});
  }
  // Does not wait. Null if there is none, and a failure once the router has gone.
  Result<nlohmann::json> TakeEvent();
  // It came during a call, so the descriptor does not show it.
  bool has_event() const { return !events_.empty(); }
  // The first reply with the whole of its list, however many packets that takes.
  template <typename Request>
  Result<nlohmann::json> List(const Request& request) {
    return ListWith(WithOp(request), Request::kList);
  }

  // Becomes readable when an event comes or the router goes.
  int descriptor() const { return socket_.get(); }
  // For a connection that has turned to another protocol.
  os::UniqueFd Release() { return std::move(socket_); }

 private:
  explicit Client(os::UniqueFd socket) : socket_(std::move(socket)) {}

  Result<> SendFields(nlohmann::json request, std::span<const int> descriptors);
  Result<Reply> CallWith(nlohmann::json request, std::span<const int> descriptors);
  Result<nlohmann::json> ListWith(nlohmann::json request, const char* list);
  Result<Reply> Receive();

  os::UniqueFd socket_;
  std::deque<nlohmann::json> events_;
};

}  // namespace freeflow::admin
