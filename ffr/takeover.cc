#include "ffr/takeover.h"

#include <fcntl.h>

#include <algorithm>

#include "ffr/admin/client.h"
#include "ffr/json_fields.h"

namespace freeflow::router {
namespace {

constexpr Duration kStepCheckInterval = std::chrono::milliseconds(2);
constexpr Duration kTimeToBeInStep = std::chrono::seconds(20);

}  // namespace

Takeover::Takeover(MoveEnd::Parts parts, const Follower& follower, admin::Daemon& daemon,
                   Handlers handlers)
    : parts_(parts),
      follower_(follower),
      daemon_(daemon),
      handlers_(std::move(handlers)),
      ticker_(parts.loop, [this] { ExpectIfInStep(); }) {}

Takeover::~Takeover() {
  for (const Part& part : moves_) {
    if (part.arrival) part.arrival->Abandon();
  }
  for (const auto& [id, container] : parts_.containers.all()) {
    if (!stopped_at_) unlink((container.folder / abi::kNextSocketName).c_str());
  }
}

os::MaybeFailure Takeover::Start(bool is_soft) {
  os::Result<admin::Client> old = admin::Client::Connect(daemon_.folder);
  if (!old) return old.failure();
  const auto agreed =
      old->Call({{"op", "hand_over"}, {"force", daemon_.leaves_behind}, {"soft", is_soft}});
  if (!agreed) return agreed.failure();
  moves_.resize(std::clamp<uint64_t>(Number(agreed->fields, "shards"), 1, ffo::kMaxShards));
  std::unique_ptr<EventLoop::Watch> watch = parts_.loop.Add(old->Release(), [] {});
  if (!watch || !ticker_.works()) return os::SystemFailure("cannot watch the running router");
  link_ =
      std::make_unique<HandoverLink>(std::move(watch), std::bind_front(&Takeover::OnLetter, this));
  deadline_ = Now() + kTimeToBeInStep;
  ticker_.Start(kStepCheckInterval);
  return std::nullopt;
}

void Takeover::OnLetter(HandoverLink::Letter letter) {
  if (stopped_at_ || letter.shard >= moves_.size()) return;
  Part& part = moves_[letter.shard];
  if (letter.kind == HandoverLink::kContainers) {
    part.specs = std::move(letter.body);
    daemon_.lock = std::move(letter.descriptor);
  } else if (letter.kind == Raw(move::Message::Kind::kPlan)) {
    part.plan = std::move(letter.body);
  } else if (letter.kind == Raw(move::Message::Kind::kRefusal)) {
    Fail(letter.body);
  } else if (letter.kind == HandoverLink::kClosed || !part.arrival) {
    Fail("the running router has gone; run `freeflow up`");
  } else if (letter.kind == HandoverLink::kCommit) {
    stopped_at_ = Time(std::strtoll(letter.body.c_str(), nullptr, 10));
    for (const Part& each : moves_) each.arrival->Decide(true);
    if (const os::MaybeFailure failure = handlers_.open_for_business())
      return Fail(failure->message);
    link_->Send(HandoverLink::kDone);
  } else {
    part.arrival->Deliver({static_cast<move::Message::Kind>(letter.kind), std::move(letter.body)});
  }
}

void Takeover::ExpectIfInStep() {
  if (!follower_.in_step() && Now() > deadline_)
    return Fail("it does not hear from the orchestrator; run `freeflow up`");
  if (!follower_.in_step() ||
      !std::ranges::all_of(moves_, [](const Part& part) { return part.plan && part.specs; }))
    return;
  ticker_.Stop();
  for (uint32_t from = 0; from < moves_.size(); ++from) {
    Part& part = moves_[from];
    const uint32_t shard = from % parts_.shards.size();
    move::Order order{.ignores_quotas = true};
    for (const nlohmann::json& written : nlohmann::json::parse(*part.specs, nullptr, false)) {
      const os::Result<ContainerSpec> spec = ReadSpec(written);
      const os::Result<ContainerId> id =
          spec ? parts_.containers.Add(*spec, Containers::Entry::kInherited, shard)
               : spec.failure();
      if (!id && id.failure().error == ENOENT)
        return Fail("a container ended meanwhile; try again");
      if (!id) return Fail(id.failure().message);
      order.containers.push_back(*id);
    }
    part.arrival =
        std::make_shared<Arrival>(parts_, shard, order,
                                  MoveEnd::Handlers{std::bind_front(&Takeover::Send, this, from),
                                                    std::bind_front(&Takeover::OnEvent, this)});
    part.arrival->Start();
    part.arrival->Deliver({move::Message::Kind::kPlan, *std::exchange(part.plan, std::nullopt)});
  }
}

// No shard stops before all are prepared, or it would wait out the slowest.
void Takeover::Send(uint32_t shard, const move::Message& message) {
  if (message.kind != move::Message::Kind::kPrepared)
    return link_->Send(Raw(message.kind), message.body, shard);
  if (++prepared_ != moves_.size()) return;
  for (uint32_t each = 0; each < moves_.size(); ++each) link_->Send(Raw(message.kind), {}, each);
}

void Takeover::OnEvent(const MoveEnd::Event& event) {
  if (event.kind == MoveEnd::Event::Kind::kReady && ++ready_ == moves_.size())
    link_->Send(HandoverLink::kReady);
  if (event.kind == MoveEnd::Event::Kind::kCalledOff) Fail(event.why);
  if (event.kind == MoveEnd::Event::Kind::kMoved && ++moved_ == moves_.size())
    handlers_.on_end(Now() - *stopped_at_);
}

void Takeover::Fail(const std::string& why) {
  ticker_.Stop();
  link_->Send(Raw(move::Message::Kind::kRefusal), why);
  link_->Close();
  handlers_.on_end(os::Failure{why});
}

}  // namespace freeflow::router
