#include "ffr/migration/handover.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "ffr/protocol/protocol.h"

namespace freeflow::router {

constexpr std::chrono::seconds kTimeToRetry{2};

Handover::Handover(MigrationEnd::Parts parts, PeerLinks& links, Follower& follower,
                   const os::UniqueFd& lock)
    : parts_(parts),
      links_(links),
      follower_(follower),
      lock_(lock),
      retry_timeout_(parts.loop, [this] { SetAwaitsRetry(false); }) {}

Result<> Handover::Check(bool changes_network) const {
  if (!source_ends_.empty()) return Failure{"another router is taking over already"};
  for (const auto& [id, container] : parts_.containers.all()) {
    if (container.admission.is_closed || parts_.containers.HasTwin(id))
      return Failure{"the container " + container.spec.name + " is migrating; try again"};
  }
  const auto reaches_another_host = [this](const ConnectionReport& connection) {
    return connection.peer_node && !links_.PortsOf(*connection.peer_node).all.empty();
  };
  for (const auto& runner : parts_.shards.all()) {
    uint32_t cursor = 0;
    if (changes_network && std::ranges::any_of(runner->shard().ListConnections(cursor, SIZE_MAX),
                                               reaches_another_host))
      return Failure{
          "soft and real NICs cannot reach each other, and containers here are connected to other "
          "hosts; stop those first"};
  }
  return {};
}

void Handover::Start(std::unique_ptr<EventLoop::Watch> connection, bool leaves_behind) {
  // The orchestrator feeds one router. Without it, this one takes no new container.
  follower_.SetPaused(true);
  link_ = std::make_unique<HandoverLink>(std::move(connection),
                                         std::bind_front(&Handover::OnPacket, this));
  is_off_ = false;
  SetAwaitsRetry(false);
  std::vector<migration::Order> orders(parts_.shards.size());
  for (const auto& [id, container] : parts_.containers.all())
    orders[container.runner.index()].containers.push_back(id);
  for (uint32_t shard = 0; shard < orders.size(); ++shard) {
    SourceEnd& source_end =
        *(source_ends_[shard] = std::make_shared<SourceEnd>(
              parts_, shard, orders[shard],
              MigrationEnd::Handlers{std::bind_front(&Handover::Send, this, shard),
                                     std::bind_front(&Handover::OnProgress, this, shard)}));
    source_end.leaves_behind = leaves_behind;
    source_end.Start();
  }
}

void Handover::Send(uint32_t shard, const migration::Message& message) {
  if (message.kind == migration::Message::Kind::kPlan) {
    nlohmann::json specs = nlohmann::json::array();
    for (const ContainerId id : source_ends_.at(shard)->migrants()) {
      const Containers::Container* container = parts_.containers.Find(id);
      if (container == nullptr) return;  // the shard is about to abort the migration
      specs.push_back(WriteSpec(container->spec));
    }
    link_->Send(HandoverLink::kContainers, admin::Dump(specs), shard, lock_.get());
  }
  link_->Send(Raw(message.kind), message.body, shard);
}

void Handover::OnPacket(HandoverLink::Packet packet) {
  const auto may_commit = [](const auto& entry) { return entry.second->may_commit(); };
  if (packet.kind == HandoverLink::kReady && !is_off_ &&
      std::ranges::all_of(source_ends_, may_commit))
    Commit();
  if (packet.kind == HandoverLink::kClosed) {
    CancelAll("the next router has gone");
  } else if (packet.kind == Raw(migration::Message::Kind::kRefusal)) {
    CancelAll(packet.body);
  } else if (packet.kind < HandoverLink::kContainers && source_ends_.contains(packet.shard)) {
    source_ends_[packet.shard]->Deliver(
        {static_cast<migration::Message::Kind>(packet.kind), std::move(packet.body)});
  }
}

// One may end at once, and end the others.
void Handover::CancelAll(const std::string& why) {
  for (const auto& [shard, source_end] : std::map(source_ends_)) {
    if (source_ends_.contains(shard)) source_end->Cancel(why);
  }
}

void Handover::OnProgress(uint32_t shard, const MigrationEnd::Progress& progress) {
  if (progress.event == migration::Stage::kInDoubt) source_ends_.at(shard)->Decide(false);
  if (progress.event != migration::Stage::kAborted) return;
  source_ends_.extract(shard).mapped()->Abandon();
  if (!std::exchange(is_off_, true)) {
    expects_retry_ = admin::IsWorthRetrying(progress.why);
    spdlog::warn("the router goes on, since the restart is off: {}", progress.why);
    link_->Send(Raw(migration::Message::Kind::kRefusal), progress.why);
    link_->Close();
    CancelAll(progress.why);
  }
  if (expects_retry_) SetAwaitsRetry(true);
  if (source_ends_.empty()) follower_.SetPaused(false);
}

void Handover::SetAwaitsRetry(bool awaits) {
  for (const auto& [id, container] : parts_.containers.all())
    parts_.containers.Find(id)->admission.awaits_retry = awaits;
  awaits ? retry_timeout_.StartOnce(kTimeToRetry) : retry_timeout_.Stop();
}

// Nothing is cleared up: folders, sockets and tunnels are the next router's now. Supervisors join
// that when this process ends.
void Handover::Commit() {
  links_.Flush();
  links_.Close();
  Time stopped_at = kNever;
  for (const auto& [shard, source_end] : source_ends_)
    stopped_at = std::min(stopped_at, source_end->stopped_at());
  link_->Send(HandoverLink::kCommit, std::to_string(stopped_at.count()));
  link_->AwaitPacket();
  spdlog::info("the router has handed over to the next");
  std::_Exit(0);
}

}  // namespace freeflow::router
