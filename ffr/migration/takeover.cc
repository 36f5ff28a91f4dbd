#include "ffr/migration/takeover.h"

#include <fcntl.h>

#include <algorithm>

#include "ffo/base/os/system_failure.h"
#include "ffr/protocol/client.h"

namespace freeflow::router {
namespace {

constexpr Duration kStepCheckInterval = std::chrono::milliseconds(2);
constexpr Duration kTimeToBeInStep = std::chrono::seconds(20);

}  // namespace

Takeover::Takeover(MigrationEnd::Parts parts, const Follower& follower, admin::Daemon& daemon,
                   Handlers handlers)
    : parts_(parts),
      follower_(follower),
      daemon_(daemon),
      handlers_(std::move(handlers)),
      ticker_(parts.loop, [this] { ExpectIfInStep(); }) {}

Takeover::~Takeover() {
  for (const Part& part : migrations_) {
    if (part.target_end) part.target_end->Abandon();
  }
  for (const auto& [id, container] : parts_.containers.all()) {
    if (!stopped_at_) unlink((container.folder / abi::kNextSocketName).c_str());
  }
}

Result<> Takeover::Start(bool is_soft) {
  Result<admin::Client> old = admin::Client::Connect(daemon_.folder);
  if (!old) return old.error();
  const auto agreed = old->Call(admin::HandOver{.force = daemon_.leaves_behind, .soft = is_soft});
  if (!agreed) return agreed.error();
  migrations_.resize(std::clamp<uint64_t>(agreed->fields.value("shards", 1U), 1, ffo::kMaxShards));
  std::unique_ptr<EventLoop::Watch> watch = parts_.loop.Add(old->Release(), [] {});
  if (!watch || !ticker_.works()) return os::SystemFailure("cannot watch the running router");
  link_ =
      std::make_unique<HandoverLink>(std::move(watch), std::bind_front(&Takeover::OnPacket, this));
  deadline_ = Now() + kTimeToBeInStep;
  ticker_.Start(kStepCheckInterval);
  return {};
}

void Takeover::OnPacket(HandoverLink::Packet packet) {
  if (stopped_at_ || packet.shard >= migrations_.size()) return;
  Part& part = migrations_[packet.shard];
  if (packet.kind == HandoverLink::kContainers) {
    part.specs = std::move(packet.body);
    daemon_.lock = std::move(packet.descriptor);
  } else if (packet.kind == Raw(migration::Message::Kind::kPlan)) {
    part.plan = std::move(packet.body);
  } else if (packet.kind == Raw(migration::Message::Kind::kRefusal)) {
    Fail(packet.body);
  } else if (packet.kind == HandoverLink::kClosed || !part.target_end) {
    Fail("the running router has gone; run `freeflow up`");
  } else if (packet.kind == HandoverLink::kCommit) {
    stopped_at_ = Time(std::strtoll(packet.body.c_str(), nullptr, 10));
    for (const Part& each : migrations_) each.target_end->Decide(true);
    if (const Result<> opened = handlers_.open_for_business(); !opened)
      return Fail(opened.error().message);
    link_->Send(HandoverLink::kDone);
  } else {
    part.target_end->Deliver(
        {static_cast<migration::Message::Kind>(packet.kind), std::move(packet.body)});
  }
}

void Takeover::ExpectIfInStep() {
  if (!follower_.in_step() && Now() > deadline_)
    return Fail("it does not hear from the orchestrator; run `freeflow up`");
  if (!follower_.in_step() ||
      !std::ranges::all_of(migrations_, [](const Part& part) { return part.plan && part.specs; }))
    return;
  ticker_.Stop();
  for (uint32_t from = 0; from < migrations_.size(); ++from) {
    Part& part = migrations_[from];
    const uint32_t shard = from % parts_.shards.size();
    migration::Order order{.ignores_quotas = true};
    for (const nlohmann::json& written : nlohmann::json::parse(*part.specs, nullptr, false)) {
      const Result<ContainerSpec> spec = ReadSpec(written);
      const Result<ContainerId> id =
          spec ? parts_.containers.Add(*spec, Containers::Entry::kInherited, shard) : spec.error();
      if (!id && id.error().code == ENOENT) return Fail("a container ended meanwhile; try again");
      if (!id) return Fail(id.error().message);
      order.containers.push_back(*id);
    }
    part.target_end = std::make_shared<TargetEnd>(
        parts_, shard, order,
        MigrationEnd::Handlers{std::bind_front(&Takeover::Send, this, from),
                               std::bind_front(&Takeover::OnProgress, this)});
    part.target_end->Start();
    part.target_end->Deliver(
        {migration::Message::Kind::kPlan, *std::exchange(part.plan, std::nullopt)});
  }
}

// No shard stops before all are prepared, or it would wait out the slowest.
void Takeover::Send(uint32_t shard, const migration::Message& message) {
  if (message.kind != migration::Message::Kind::kPrepared)
    return link_->Send(Raw(message.kind), message.body, shard);
  if (++prepared_ != migrations_.size()) return;
  for (uint32_t each = 0; each < migrations_.size(); ++each)
    link_->Send(Raw(message.kind), {}, each);
}

void Takeover::OnProgress(const MigrationEnd::Progress& progress) {
  if (progress.event == migration::Stage::kReady && ++ready_ == migrations_.size())
    link_->Send(HandoverLink::kReady);
  if (progress.event == migration::Stage::kAborted) Fail(progress.why);
  if (progress.event == migration::Stage::kMigrated && ++moved_ == migrations_.size())
    handlers_.on_end(Now() - *stopped_at_);
}

void Takeover::Fail(const std::string& why) {
  ticker_.Stop();
  link_->Send(Raw(migration::Message::Kind::kRefusal), why);
  link_->Close();
  handlers_.on_end(Failure{why});
}

}  // namespace freeflow::router
