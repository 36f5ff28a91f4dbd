// The router's end of one context's relay (core/abi/relay.h). It never waits for the library.
#pragma once

#include <array>
#include <deque>
#include <memory>

#include "core/nic/relay.h"
#include "ffr/loop/event_loop.h"
#include "ffr/loop/janitor.h"

namespace freeflow::router {

// The bytes of staging memory that one container has left, by Relay::Role.
struct StagingBudget {
  static constexpr size_t kBytes = size_t{16} << 20;
  std::array<size_t, 2> left = {kBytes, kBytes};
};

class SocketRelay final : public Relay {
 public:
  // Null if the router is out of descriptors. `library_end` gets the other end of the socket.
  static std::shared_ptr<SocketRelay> Open(EventLoop& loop, Janitor& janitor,
                                           std::shared_ptr<StagingBudget> budget,
                                           os::UniqueFd& library_end);

  std::shared_ptr<Staging> Stage(Role role, size_t bytes) override;
  void Submit(std::shared_ptr<Staging> staging) override;
  // Fails what waits, and all that is submitted later.
  void Close();

 private:
  SocketRelay(Janitor& janitor, std::shared_ptr<StagingBudget> budget)
      : janitor_(janitor), budget_(std::move(budget)) {}

  void SendFirst();
  void OnReply();
  void FinishFirst(Staging::State state);

  Janitor& janitor_;
  std::shared_ptr<StagingBudget> budget_;
  std::unique_ptr<EventLoop::Watch> socket_;
  std::deque<std::shared_ptr<Staging>> queue_;  // the library has the first
  std::vector<std::byte> reply_ =
      std::vector<std::byte>(sizeof(abi::RelayReply) + abi::kMaxRelayBytes);
};

}  // namespace freeflow::router
