// One of the host's cards: opens it, with a NIC for each shard, and joins each NIC to its shard's
// event loop. A card that has failed can be closed and opened again.
#pragma once

#include <future>
#include <memory>
#include <span>
#include <vector>

#include "backends/table.h"
#include "ffo/base/host/settings.h"
#include "ffr/loop/event_loop.h"

namespace freeflow::router {

// All but the selector and the wakers.
Result<backend::OpenRequest> OpenRequestOf(const admin::Settings& settings, NodeId host);

class Card {
 public:
  // `loops` are by shard. A shard's thread calls `on_failure`, perhaps many times.
  Card(backend::CardName name, backend::OpenRequest request, std::span<EventLoop* const> loops,
       std::function<void(const Failure&)> on_failure);

  // Lets go of the old NICs and makes new ones, on another thread, since either can take seconds.
  void StartOpening();
  bool IsOpening() const { return opening_.valid(); }
  bool HasResult() const;
  // Waits for the result, if need be.
  Result<> FinishOpening();
  // The device lets go of all memory. Nothing may use its NICs afterwards.
  void Close();

  bool is_open() const { return !device_.nics.empty(); }
  // Null unless it is open.
  nic::Nic* NicOf(uint32_t shard) const {
    return is_open() ? device_.nics.at(shard).get() : nullptr;
  }
  // As `--nic` takes it, with all that was chosen when it was last opened.
  const std::string& name() const { return device_.name; }
  const backend::Place& place() const { return device_.place; }

  // Why it does not work. Empty if it does.
  std::string problem;

 private:
  Result<> WatchNics();

  const backend::Backend& backend_;
  backend::OpenRequest request_;
  std::span<EventLoop* const> loops_;
  std::function<void(const Failure&)> on_failure_;
  backend::Device device_;
  std::vector<std::unique_ptr<EventLoop::Watch>> watches_;
  std::future<Result<backend::Device>> opening_;
};

}  // namespace freeflow::router
