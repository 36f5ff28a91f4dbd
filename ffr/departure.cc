#include "ffr/departure.h"

#include <algorithm>

#include "ffr/arrival.h"
#include "ffr/os/new_file.h"

namespace freeflow::router {
namespace {

constexpr Duration kTimeToRest = std::chrono::seconds(3);
constexpr Duration kRestTick = std::chrono::milliseconds(100);

bool IsAtRest(const Containers::Container& container) {
  return std::ranges::all_of(container.sessions,
                             [](const auto& entry) { return entry.second->is_at_rest(); });
}

}  // namespace

void Departure::Start() {
  resting_ = true;
  deadline_ = Now() + kTimeToRest;
  for (Containers::Container* container : containers()) {
    container->passage.is_closed = true;
    container->passage.on_news = Later([this] { resting_ ? CheckRest() : CheckDetached(); });
  }
  Notify(abi::Notice::Kind::kRest);
  ticker_.Start(kRestTick);
}

void Departure::OnTick() {
  if (resting_) CheckRest();
}

void Departure::CheckRest() {
  const std::vector<Containers::Container*> present = containers();
  if (Now() < deadline_ &&
      !std::ranges::all_of(present, [](const auto* one) { return IsAtRest(*one); }))
    return;
  std::vector<ContainerId> movers;
  for (const Containers::Container* container : present) {
    const std::optional<std::string> obstacle =
        IsAtRest(*container)
            ? shard().ObstacleTo(container->id)
            : "a program in it does not answer; it may be stopped, or registering much memory";
    if (obstacle && !leaves_behind)
      return CallOff("the container " + container->spec.name + " cannot move: " + *obstacle);
    obstacle ? left_.push_back(container->id) : movers.push_back(container->id);
  }
  resting_ = false;
  ticker_.Stop();
  order_.containers = std::move(movers);
  EnterShard();
  shard().Depart(id_, order_, *this);
}

void Departure::Cancel(const std::string& why) { resting_ ? CallOff(why) : MoveEnd::Cancel(why); }

void Departure::Decide(bool moved) {
  if (resting_) return CallOff("it was cancelled");
  if (!in_shard_ || takes_back_ || (moved && stage_ < move::Stage::kHandedOver)) return;
  // What programs have detached from is of no more use. They return to new objects.
  takes_back_ = !moved && has_let_go_;
  shard().Decide(id_, moved || takes_back_);
}

void Departure::Send(move::Message message) {
  if (message.kind == move::Message::Kind::kState && order_.programs_travel) state_ = message.body;
  MoveEnd::Send(std::move(message));
}

void Departure::OnStage(move::Stage stage, const std::string& why) {
  stage_ = stage;
  if (stage == move::Stage::kStopping) stopped_at_ = Now();
  if (why_.empty()) why_ = why;
  MoveEnd::OnStage(stage, why);
}

void Departure::React(move::Stage stage, const std::string& why) {
  using enum move::Stage;
  if (stage == kPlanned) Report({Event::Kind::kPreparing});
  if (stage == kSummoning) Notify(abi::Notice::Kind::kJoin);
  if (stage == kHandedOver) Report({Event::Kind::kStopped});
  if (stage == kHandedOver && order_.programs_travel) Detach();
  if (stage == kInDoubt) Report({Event::Kind::kInDoubt, why});
  if (stage == kCalledOff) CallOff(why);
  if (stage != kMoved) return;
  if (takes_back_) return TakeBack();
  // The passages stay closed, so a program that opens a device tries again and finds the target.
  for (Containers::Container* container : containers())
    parts_.containers.SetHeld(*container, false);
  Report({.kind = Event::Kind::kMoved, .took = Now() - stopped_at_});
}

void Departure::Detach() {
  for (Containers::Container* container : containers()) {
    if (!os::WriteNewFile(container->folder / abi::kPausedName, "", 0644))
      return Cancel(os::SystemFailure("cannot write in " + container->folder.string()).message);
    for (const auto& [key, session] : container->sessions) {
      if (!session->is_open()) continue;
      has_let_go_ = true;
      session->LetGo();
    }
  }
  detaching_ = true;
  Notify(abi::Notice::Kind::kDetach);
  CheckDetached();
}

void Departure::CheckDetached() {
  if (!detaching_ ||
      !std::ranges::all_of(containers(), [](const auto* one) { return one->sessions.empty(); }))
    return;
  detaching_ = false;
  Report({Event::Kind::kDetached});
}

// It is an arrival from its own checkpoint.
void Departure::TakeBack() {
  detaching_ = false;
  if (containers().size() != order_.containers.size()) return CallOff(why_);
  move::Order order = order_;
  order.ignores_quotas = true;
  order.time_to_hand_over = order.time_to_prepare;
  const auto on_event = [this, self = shared_from_this()](const Event& event) {
    if (event.kind == Event::Kind::kPreparing) return Thaw();
    if (event.kind == Event::Kind::kReady) return way_back_->Decide(true);
    std::exchange(way_back_, nullptr)->Abandon();
    CallOff(event.kind == Event::Kind::kMoved
                ? why_
                : why_ + "; and its devices have failed, since " + event.why);
  };
  way_back_ = std::make_shared<Arrival>(parts_, shard_index_, order, Handlers{nullptr, on_event});
  way_back_->Start();
  way_back_->Deliver({move::Message::Kind::kPlan, state_});
  way_back_->Deliver({move::Message::Kind::kState, state_});
}

void Departure::Thaw() const {
  for (const Containers::Container* container : containers())
    unlink((container->folder / abi::kPausedName).c_str());
}

void Departure::CallOff(const std::string& why) {
  resting_ = false;
  ticker_.Stop();
  std::ranges::copy(std::exchange(left_, {}), std::back_inserter(order_.containers));
  for (Containers::Container* container : containers()) container->passage = {};
  Thaw();
  Notify(abi::Notice::Kind::kGoOn);
  Report({Event::Kind::kCalledOff, why});
}

void Departure::Notify(abi::Notice::Kind kind) const {
  for (const Containers::Container* container : containers()) {
    for (const auto& [key, session] : container->sessions) session->Notify(kind);
  }
}

}  // namespace freeflow::router
