// What every part of a shard runs on: the time, the host, the NICs and the scheduler, and the
// queues of work that waits for a later poll.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "core/abi/limits.h"
#include "core/host/host.h"
#include "core/nic/nic.h"
#include "core/runtime/rail.h"
#include "core/runtime/timers.h"
#include "core/sched/scheduling_policy.h"

namespace freeflow {

using NicContinuation = std::function<void(const nic::ControlResult&)>;

class Runtime {
 public:
  Runtime(NodeId node, const abi::Limits& limits, Host& host, std::span<nic::Nic* const> nics,
          SchedulingPolicy& scheduler);

  NodeId node() const { return node_; }
  // Those of the virtual device.
  const abi::Limits& limits() const { return limits_; }
  Host& host() const { return host_; }
  std::span<Rail> rails() { return rails_; }
  // The NIC of the first rail, if that can speak to hosts that run no FreeFlow.
  nic::Nic* FindGateway() const;
  // Those that all the rails' NICs have.
  const nic::Capabilities& capabilities() const { return capabilities_; }
  // A card that is not open is taken to be like the others.
  const nic::Capabilities& CapabilitiesOf(const Rail& rail) const {
    return rail.nic == nullptr ? capabilities_ : rail.nic->capabilities();
  }
  // Whether the NIC has no line, so that the shard's own thread moves the bytes.
  bool nic_copies() const { return nic_copies_; }
  SchedulingPolicy& scheduler() const { return scheduler_; }
  Timers& timers() { return timers_; }
  Time now() const { return timers_.now(); }

  void BeginPoll(Time now) {
    timers_.SetNow(now);
    worked_ = false;
  }
  // The shard then asks to be polled again at once.
  void NoteWork() { worked_ = true; }
  bool worked() const { return worked_; }

  // Submits a control request. `then` gets the result, in a later poll.
  void AskNic(const Rail& rail, const nic::ControlRequest& request, NicContinuation then);
  void OnNicAnswer(nic::Ticket ticket, const nic::ControlResult& result);

  // A message to this very node goes through the inbox too, so a local peer takes the same path.
  void Send(NodeId to, const peer::Message& message);
  void Receive(NodeId from, const peer::Message& message) { inbox_.emplace_back(from, message); }
  bool HasMessages() const { return !inbox_.empty(); }
  std::pair<NodeId, peer::Message> TakeMessage();
  void SetReachable(NodeId node, bool reachable);
  bool IsUnreachable(NodeId node) const { return unreachable_.contains(node); }

  // Runs `task` in the next poll.
  void Defer(std::function<void()> task) { deferred_.push_back(std::move(task)); }
  bool HasDeferred() const { return !deferred_.empty(); }
  size_t CountDeferred() const { return deferred_.size(); }
  // Runs up to `most` of the tasks that are there now. A task that they defer waits.
  void RunDeferred(size_t most);

 private:
  const NodeId node_;
  const abi::Limits limits_;
  Host& host_;
  std::vector<Rail> rails_;
  const nic::Capabilities capabilities_;
  const bool nic_copies_ = capabilities_.line_bits == 0;
  SchedulingPolicy& scheduler_;
  Timers timers_;
  bool worked_ = false;
  std::map<nic::Ticket, NicContinuation> nic_requests_;
  uint64_t last_ticket_ = 0;
  std::deque<std::pair<NodeId, peer::Message>> inbox_;
  std::set<NodeId> unreachable_;
  std::deque<std::function<void()>> deferred_;
};

}  // namespace freeflow
