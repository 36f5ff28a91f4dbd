// The host's cards, by rail. When one fails, this ends the contexts that use it, and then tries to
// open it again each second. The other rails go on. For the main thread.
#pragma once

#include <deque>

#include "ffo/base/service/daemon.h"
#include "ffr/loop/ticker.h"
#include "ffr/peers/host_ports.h"
#include "ffr/shard/card.h"

namespace freeflow::router {

class Rails {
 public:
  struct Handlers {
    // The shards take no new context on that rail, and end those that it has. True once all are
    // gone.
    std::function<bool(RailId)> vacate;
    // The shards use that card's NICs from now on, or none if it is null.
    std::function<void(RailId, const Card*)> use;
  };

  Rails(EventLoop& main_loop, Handlers handlers);

  // Before anything else. One card that works is enough. `loops` and `wakers` are by shard.
  Result<> Open(const admin::Daemon& daemon, NodeId self, std::vector<EventLoop*> loops,
                std::vector<std::function<void()>> wakers);
  // The cards let go of all memory.
  void Close();

  const std::deque<Card>& cards() const { return cards_; }
  bool uses_streams() const { return uses_streams_; }
  // As `--nic` takes it, with all that was chosen.
  std::string Name() const;
  std::vector<nic::Nic*> NicsOf(uint32_t shard) const;
  HostPorts Ports() const;
  // The CPUs of each NUMA node that has a card, as lists.
  std::vector<std::string> Nodes() const;

 private:
  Result<> CheckFirstOpening(const admin::Daemon& daemon);
  void OnFailure(Card& card, const Failure& failure);
  void Repair(RailId rail, bool may_retry);
  void Tick();

  EventLoop& main_loop_;
  Handlers handlers_;
  std::vector<EventLoop*> loops_;
  std::deque<Card> cards_;
  bool uses_streams_ = false;
  Ticker ticker_;
  Time next_try_{};
};

}  // namespace freeflow::router
