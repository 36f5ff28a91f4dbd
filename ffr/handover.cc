#include "ffr/handover.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "ffr/admin/protocol.h"
#include "ffr/json_fields.h"

namespace freeflow::router {

constexpr std::chrono::seconds kTimeToRetry{2};

Handover::Handover(MoveEnd::Parts parts, PeerLinks& links, Follower& follower,
                   const os::UniqueFd& lock)
    : parts_(parts),
      links_(links),
      follower_(follower),
      lock_(lock),
      retry_timeout_(parts.loop, [this] { SetAwaitsRetry(false); }) {}

os::MaybeFailure Handover::Check(bool changes_network) const {
  if (!departures_.empty()) return os::Failure{"another router is taking over already"};
  for (const auto& [id, container] : parts_.containers.all()) {
    if (container.passage.is_closed)
      return os::Failure{"the container " + container.spec.name + " is moving; try again"};
  }
  const auto reaches_another_host = [this](const ConnectionReport& connection) {
    return connection.peer_node && !links_.PortsOf(*connection.peer_node).empty();
  };
  for (const auto& runner : parts_.shards.all()) {
    uint32_t cursor = 0;
    if (changes_network && std::ranges::any_of(runner->shard().ListConnections(cursor, SIZE_MAX),
                                               reaches_another_host))
      return os::Failure{
          "soft and real NICs cannot reach each other, and containers here are connected to other "
          "hosts; stop those first"};
  }
  return std::nullopt;
}

void Handover::Start(std::unique_ptr<EventLoop::Watch> connection, bool leaves_behind) {
  // The orchestrator feeds one router. Without it, this one takes no new container.
  follower_.SetPaused(true);
  link_ = std::make_unique<HandoverLink>(std::move(connection),
                                         std::bind_front(&Handover::OnLetter, this));
  is_off_ = false;
  SetAwaitsRetry(false);
  std::vector<move::Order> orders(parts_.shards.size());
  for (const auto& [id, container] : parts_.containers.all())
    orders[container.runner.index()].containers.push_back(id);
  for (uint32_t shard = 0; shard < orders.size(); ++shard) {
    Departure& departure =
        *(departures_[shard] = std::make_shared<Departure>(
              parts_, shard, orders[shard],
              MoveEnd::Handlers{std::bind_front(&Handover::Send, this, shard),
                                std::bind_front(&Handover::OnEvent, this, shard)}));
    departure.leaves_behind = leaves_behind;
    departure.Start();
  }
}

void Handover::Send(uint32_t shard, const move::Message& message) {
  if (message.kind == move::Message::Kind::kPlan) {
    nlohmann::json specs = nlohmann::json::array();
    for (const ContainerId id : departures_.at(shard)->movers()) {
      const Containers::Container* container = parts_.containers.Find(id);
      if (container == nullptr) return;  // the shard is about to call the move off
      specs.push_back(WriteSpec(container->spec));
    }
    link_->Send(HandoverLink::kContainers, Dump(specs), shard, lock_.get());
  }
  link_->Send(Raw(message.kind), message.body, shard);
}

void Handover::OnLetter(HandoverLink::Letter letter) {
  const auto may_commit = [](const auto& entry) { return entry.second->may_commit(); };
  if (letter.kind == HandoverLink::kReady && !is_off_ &&
      std::ranges::all_of(departures_, may_commit))
    Commit();
  if (letter.kind == HandoverLink::kClosed) {
    CancelAll("the next router has gone");
  } else if (letter.kind == Raw(move::Message::Kind::kRefusal)) {
    CancelAll(letter.body);
  } else if (letter.kind < HandoverLink::kContainers && departures_.contains(letter.shard)) {
    departures_[letter.shard]->Deliver(
        {static_cast<move::Message::Kind>(letter.kind), std::move(letter.body)});
  }
}

// One may end at once, and end the others.
void Handover::CancelAll(const std::string& why) {
  for (const auto& [shard, departure] : std::map(departures_)) {
    if (departures_.contains(shard)) departure->Cancel(why);
  }
}

void Handover::OnEvent(uint32_t shard, const MoveEnd::Event& event) {
  if (event.kind == MoveEnd::Event::Kind::kInDoubt) departures_.at(shard)->Decide(false);
  if (event.kind != MoveEnd::Event::Kind::kCalledOff) return;
  departures_.extract(shard).mapped()->Abandon();
  if (!std::exchange(is_off_, true)) {
    expects_retry_ = admin::IsWorthRetrying(event.why);
    spdlog::warn("the router goes on, since the restart is off: {}", event.why);
    link_->Send(Raw(move::Message::Kind::kRefusal), event.why);
    link_->Close();
    CancelAll(event.why);
  }
  if (expects_retry_) SetAwaitsRetry(true);
  if (departures_.empty()) follower_.SetPaused(false);
}

void Handover::SetAwaitsRetry(bool awaits) {
  for (const auto& [id, container] : parts_.containers.all())
    parts_.containers.Find(id)->passage.awaits_retry = awaits;
  awaits ? retry_timeout_.StartOnce(kTimeToRetry) : retry_timeout_.Stop();
}

// Nothing is cleared up: folders, sockets and tunnels are the next router's now. Supervisors join
// that when this process ends.
void Handover::Commit() {
  links_.Flush();
  links_.Close();
  Time stopped_at = kNever;
  for (const auto& [shard, departure] : departures_)
    stopped_at = std::min(stopped_at, departure->stopped_at());
  link_->Send(HandoverLink::kCommit, std::to_string(stopped_at.count()));
  link_->AwaitLetter();
  spdlog::info("the router has handed over to the next");
  std::_Exit(0);
}

}  // namespace freeflow::router
