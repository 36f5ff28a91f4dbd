#include "core/migration/source.h"

#include <utility>

namespace freeflow {
namespace {

using Kind = migration::Message::Kind;

// Peers' directories have that long to learn where the containers have gone.
constexpr Duration kForwardingTime = std::chrono::seconds(60);
constexpr Duration kRestCheckInterval = std::chrono::microseconds(200);

// One that was at rest can fail since, so all are looked at once more at the end.
bool AllAreAtRest(Migration& migration) {
  while (!migration.restless.empty() && Quiescer::IsAtRest(*migration.restless.back()))
    migration.restless.pop_back();
  if (!migration.restless.empty()) return false;
  for (Context* context : migration.contexts) {
    for (auto& [handle, qp] : context->qps) {
      if (!Quiescer::IsAtRest(qp)) migration.restless.push_back(&qp);
    }
  }
  return migration.restless.empty();
}

}  // namespace

MigrationSource::MigrationSource(Runtime& runtime, Registry& registry, Quiescer& quiescer,
                                 Capturer& capturer, Restorer& restorer)
    : runtime_(runtime),
      registry_(registry),
      quiescer_(quiescer),
      capturer_(capturer),
      restorer_(restorer) {}

Result<> MigrationSource::CheckMigratable(const Migration& migration) const {
  for (const Context* context : migration.contexts) {
    if (context->open_commands != 0 || context->held)
      return Failure{"a program is in the middle of a verb; try again"};
    if (migration.order.programs_travel &&
        std::ranges::any_of(context->regions, [](const auto& region) {
          return region.second.memory.dma_buf.has_value();
        }))
      return Failure{
          "it has registered a dma-buf, such as a GPU's memory, which cannot leave its host"};
    RETURN_IF_ERROR(capturer_.CheckMigratable(*context));
  }
  return {};
}

void MigrationSource::Stay(Migration& migration, const std::string& why) {
  SetAbsent(registry_, migration, Time::min());
  if (migration.state) {
    restorer_.Resume(migration);
  } else {
    for (Context* context : migration.contexts) {
      if (std::exchange(context->presence, Presence::kHere) != Presence::kStopping) continue;
      for (auto& [handle, qp] : context->qps) quiescer_.ReleaseQp(qp);
    }
  }
  migration.driver->Send({Kind::kRefusal, why});
  Enter(migration, migration::Stage::kAborted, why);
}

void MigrationSource::SendPlan(Migration& migration) {
  if (!Require(migration, CheckMigratable(migration))) return;
  migration.deadline = runtime_.now() + migration.order.time_to_prepare;
  migration.driver->Send({Kind::kPlan, Encode(capturer_.Describe(migration))});
  Enter(migration, migration::Stage::kPlanned);
}

void MigrationSource::Stop(Migration& migration) {
  if (!Require(migration, CheckMigratable(migration))) return;
  Enter(migration, migration::Stage::kStopping);
  migration.deadline = runtime_.now() + migration.order.time_to_stop;
  SetAbsent(registry_, migration, kNever);
  for (Context* context : migration.contexts) context->presence = Presence::kStopping;
  for (Context* context : migration.contexts) {
    for (auto& [handle, qp] : context->qps) quiescer_.HoldQp(qp);
  }
}

void MigrationSource::HandOver(Migration& migration) {
  if (!AllAreAtRest(migration)) {
    migration.review_at = runtime_.now() + kRestCheckInterval;
    return;
  }
  if (!Require(migration, CheckMigratable(migration))) return;
  migration.state = capturer_.Capture(migration);
  migration.deadline = runtime_.now() + migration.order.time_to_hand_over;
  migration.driver->Send({Kind::kState, Encode(*migration.state)});
  Enter(migration, migration::Stage::kHandedOver);
}

void MigrationSource::AwaitDecision(Migration& migration) {
  if (migration.decision == true) {
    SetAbsent(registry_, migration, runtime_.now() + kForwardingTime);
    return Enter(migration, migration::Stage::kMigrated);
  }
  Result<> viable = CheckViable(registry_, migration);
  if (migration.decision) return Stay(migration, viable.error().message);
  if (viable && runtime_.now() >= migration.deadline)
    viable = Failure{"the target did not take over in time"};
  if (migration.stage == migration::Stage::kInDoubt || Require(migration, viable)) return;
  migration.deadline = kNever;
  Enter(migration, migration::Stage::kInDoubt, *migration.abort_reason);
}

void MigrationSource::Advance(Migration& migration) {
  using enum migration::Stage;
  if (migration.state) return AwaitDecision(migration);
  if (Require(migration, CheckViable(registry_, migration)) && migration.stage == kNew)
    SendPlan(migration);
  for (const migration::Message& message : std::exchange(migration.inbox, {})) {
    if (migration.abort_reason || migration.stage >= kStopping) break;
    if (message.kind == Kind::kJoinRequest && migration.stage == kPlanned)
      Enter(migration, kJoining);
    if (message.kind == Kind::kPrepared) Stop(migration);
  }
  if (!migration.abort_reason && migration.stage == kStopping) HandOver(migration);
  if (migration.state) return;
  if (!migration.abort_reason && runtime_.now() >= migration.deadline &&
      migration.stage == kStopping && std::exchange(migration.order.is_forced, false)) {
    for (QueuePair* qp : migration.restless) {
      if (!Quiescer::IsAtRest(*qp)) quiescer_.WriteOff(*qp);
    }
    migration.deadline = runtime_.now() + migration.order.time_to_stop;
  }
  if (!migration.abort_reason && runtime_.now() >= migration.deadline) {
    migration.abort_reason =
        migration.stage == kStopping
            ? "its connections did not come to rest in time; a long message may be "
              "under way, a direct peer stopped, or a peer's router out of reach"
            : "the target did not prepare in time; see its log";
  }
  if (migration.abort_reason) Stay(migration, *migration.abort_reason);
}

}  // namespace freeflow
