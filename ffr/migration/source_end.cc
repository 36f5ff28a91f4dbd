#include "ffr/migration/source_end.h"

#include <algorithm>

#include "ffo/base/os/new_file.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/migration/target_end.h"

namespace freeflow::router {
namespace {

constexpr Duration kTimeToRest = std::chrono::seconds(3);
constexpr Duration kRestTick = std::chrono::milliseconds(100);

bool IsAtRest(const Containers::Container& container) {
  return std::ranges::all_of(container.sessions,
                             [](const auto& entry) { return entry.second->is_at_rest(); });
}

}  // namespace

void SourceEnd::Start() {
  resting_ = true;
  deadline_ = Now() + kTimeToRest;
  for (Containers::Container* container : containers()) {
    container->admission.is_closed = true;
    container->admission.on_news = Later([this] { resting_ ? CheckRest() : CheckDetached(); });
  }
  Notify(abi::Notice::Kind::kRest);
  ticker_.Start(kRestTick);
}

void SourceEnd::OnTick() {
  if (resting_) CheckRest();
}

void SourceEnd::CheckRest() {
  const std::vector<Containers::Container*> present = containers();
  if (Now() < deadline_ &&
      !std::ranges::all_of(present, [](const auto* one) { return IsAtRest(*one); }))
    return;
  std::vector<ContainerId> migrants;
  for (const Containers::Container* container : present) {
    const Result<> migratable =
        IsAtRest(*container)
            ? shard().CheckMigratable(container->id)
            : Failure{
                  "a program in it does not answer; it may be stopped, or registering much memory"};
    if (!migratable && !leaves_behind)
      return Abort("the container " + container->spec.name +
                   " cannot migrate: " + migratable.error().message);
    (migratable ? migrants : left_).push_back(container->id);
  }
  resting_ = false;
  ticker_.Stop();
  order_.containers = std::move(migrants);
  order_.is_forced = leaves_behind;
  EnterShard();
  shard().StartSource(id_, order_, *this);
}

void SourceEnd::Cancel(const std::string& why) {
  resting_ ? Abort(why) : MigrationEnd::Cancel(why);
}

void SourceEnd::Decide(bool migrated) {
  if (resting_) return Abort("it was cancelled");
  if (!in_shard_ || takes_back_ || (migrated && stage_ < migration::Stage::kHandedOver)) return;
  // What programs have detached from is of no more use. They return to new objects.
  takes_back_ = !migrated && has_let_go_;
  shard().Decide(id_, migrated || takes_back_);
}

void SourceEnd::Send(migration::Message message) {
  if (message.kind == migration::Message::Kind::kState && order_.programs_travel)
    state_ = message.body;
  MigrationEnd::Send(std::move(message));
}

void SourceEnd::OnStage(migration::Stage stage, const std::string& why) {
  stage_ = stage;
  if (stage == migration::Stage::kStopping) stopped_at_ = Now();
  if (why_.empty()) why_ = why;
  MigrationEnd::OnStage(stage, why);
}

void SourceEnd::React(migration::Stage stage, const std::string& why) {
  using enum migration::Stage;
  if (stage == kPlanned) Report({kPreparing});
  if (stage == kJoining) Notify(abi::Notice::Kind::kJoin);
  if (stage == kHandedOver) Report({stage});
  if (stage == kHandedOver && order_.programs_travel) Detach();
  if (stage == kInDoubt) Report({stage, why});
  if (stage == kAborted) Abort(why);
  if (stage != kMigrated) return;
  if (takes_back_) return TakeBack();
  // Admission stays closed, so a program that opens a device tries again and finds the target.
  for (Containers::Container* container : containers())
    parts_.containers.SetHeld(*container, false);
  Report({.event = kMigrated, .took_ns = (Now() - stopped_at_).count()});
}

void SourceEnd::Detach() {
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

void SourceEnd::CheckDetached() {
  if (!detaching_ ||
      !std::ranges::all_of(containers(), [](const auto* one) { return one->sessions.empty(); }))
    return;
  detaching_ = false;
  Report({migration::Stage::kDetached});
}

// It is an arrival from its own checkpoint.
void SourceEnd::TakeBack() {
  detaching_ = false;
  if (containers().size() != order_.containers.size()) return Abort(why_);
  migration::Order order = order_;
  order.ignores_quotas = true;
  order.time_to_hand_over = order.time_to_prepare;
  const auto on_progress = [this, self = shared_from_this()](const Progress& progress) {
    if (progress.event == migration::Stage::kPreparing) return Thaw();
    if (progress.event == migration::Stage::kReady) return way_back_->Decide(true);
    std::exchange(way_back_, nullptr)->Abandon();
    Abort(progress.event == migration::Stage::kMigrated
              ? why_
              : why_ + "; and its devices have failed, since " + progress.why);
  };
  way_back_ =
      std::make_shared<TargetEnd>(parts_, shard_index_, order, Handlers{nullptr, on_progress});
  way_back_->Start();
  way_back_->Deliver({migration::Message::Kind::kPlan, state_});
  way_back_->Deliver({migration::Message::Kind::kState, state_});
}

void SourceEnd::Thaw() const {
  for (const Containers::Container* container : containers())
    unlink((container->folder / abi::kPausedName).c_str());
}

void SourceEnd::Abort(const std::string& why) {
  resting_ = false;
  ticker_.Stop();
  std::ranges::copy(std::exchange(left_, {}), std::back_inserter(order_.containers));
  for (Containers::Container* container : containers()) container->admission = {};
  Thaw();
  Notify(abi::Notice::Kind::kGoOn);
  Report({migration::Stage::kAborted, why});
}

void SourceEnd::Notify(abi::Notice::Kind kind) const {
  for (const Containers::Container* container : containers()) {
    for (const auto& [key, session] : container->sessions) session->Notify(kind);
  }
}

}  // namespace freeflow::router
