#include "core/runtime/runtime.h"

#include <algorithm>
#include <cassert>
#include <functional>
#include <utility>

namespace freeflow {

Runtime::Runtime(NodeId node, const abi::Limits& limits, Host& host,
                 std::span<nic::Nic* const> nics, SchedulingPolicy& scheduler)
    : node_(node),
      limits_(limits),
      host_(host),
      capabilities_(CommonCapabilities(nics)),
      scheduler_(scheduler) {
  for (uint32_t i = 0; i < nics.size(); ++i) rails_.push_back({RailId{i}, nics[i]});
}

nic::Nic* Runtime::FindGateway() const {
  nic::Nic* first = rails_.front().nic;
  return first != nullptr && first->capabilities().reaches_outside ? first : nullptr;
}

void Runtime::AskNic(const Rail& rail, const nic::ControlRequest& request, NicContinuation then) {
  const nic::Ticket ticket{++last_ticket_};
  nic_requests_.emplace(ticket, std::move(then));
  rail.nic->Submit(ticket, request);
}

void Runtime::OnNicAnswer(nic::Ticket ticket, const nic::ControlResult& result) {
  worked_ = true;
  auto request = nic_requests_.extract(ticket);
  assert(!request.empty());
  request.mapped()(result);
}

void Runtime::Send(NodeId to, const peer::Message& message) {
  to == node_ ? Receive(node_, message) : host_.Send(to, message);
}

std::pair<NodeId, peer::Message> Runtime::TakeMessage() {
  const std::pair<NodeId, peer::Message> first = inbox_.front();
  inbox_.pop_front();
  return first;
}

void Runtime::SetReachable(NodeId node, bool reachable) {
  if (reachable) {
    unreachable_.erase(node);
  } else {
    unreachable_.insert(node);
  }
}

void Runtime::RunDeferred(size_t most) {
  for (size_t left = std::min(deferred_.size(), most); left > 0; --left) {
    const std::function<void()> task = std::move(deferred_.front());
    deferred_.pop_front();
    task();
  }
}

}  // namespace freeflow
