#include "core/migration/target.h"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <utility>
#include <variant>

namespace freeflow {
namespace {

using Kind = migration::Message::Kind;

// Bounds how long preparing keeps a poll from its other work.
constexpr uint32_t kPreparationsAtOnce = 64;
constexpr Duration kClosingCheckInterval = std::chrono::milliseconds(1);

constexpr const char* kUnlikePlan = "the checkpoint does not fit its plan; try again";
constexpr Refusal kNotComing{EPROTO, "the context is not on its way here; open the device again"};

// False at the first for which `visit` is.
template <typename Visit>
bool VisitContexts(const Migration& migration, const checkpoint::Checkpoint& images, Visit visit) {
  auto next = migration.contexts.begin();
  for (const checkpoint::Container& container : images.containers) {
    for (const checkpoint::Context& image : container.contexts) {
      if (next == migration.contexts.end() || !visit(**next, image)) return false;
      ++next;
    }
  }
  return next == migration.contexts.end() &&
         images.containers.size() == migration.order.containers.size();
}

}  // namespace

MigrationTarget::MigrationTarget(Runtime& runtime, Registry& registry, Contexts& contexts,
                                 WindowRebinder& rebinder, Restorer& restorer,
                                 std::function<void()> wake_migrations)
    : runtime_(runtime),
      registry_(registry),
      contexts_(contexts),
      rebinder_(rebinder),
      restorer_(restorer),
      wake_migrations_(std::move(wake_migrations)) {}

// A closed context replies no more, so this is never called after the migration's end.
ReplyOnce MigrationTarget::OpenStep(Migration& migration) {
  ++migration.open_steps;
  return [this, &migration](const abi::Reply& reply) {
    if (reply.error != 0 && !migration.abort_reason) migration.abort_reason = reply.reason.data();
    if (--migration.open_steps == 0) wake_migrations_();
  };
}

void MigrationTarget::Read(Migration& migration, const migration::Message& message) {
  const bool is_plan = message.kind == Kind::kPlan && migration.stage == migration::Stage::kNew;
  if (!is_plan && (message.kind != Kind::kState || migration.state)) return;
  Result<checkpoint::Checkpoint> decoded = checkpoint::Decode(message.body);
  if (!decoded) {
    migration.abort_reason = decoded.error().message;
  } else if (is_plan) {
    migration.plan = std::move(*decoded);
    if (Require(migration, restorer_.PlanTarget(migration, *migration.plan)))
      Enter(migration, migration::Stage::kPreparing);
  } else {
    migration.state = std::move(*decoded);
    migration.deadline = runtime_.now() + migration.order.time_to_hand_over;
  }
}

void MigrationTarget::Prepare(Migration& migration) {
  if (migration.open_steps != 0) return;
  std::deque<Preparation>& list = migration.preparations;
  if (list.empty()) {
    if (!VisitContexts(migration, *migration.plan,
                       std::bind_front(&Restorer::FinishPreparing, &restorer_))) {
      migration.abort_reason = "a queue is larger than the NIC allows";
      return;
    }
    migration.plan.reset();
    Enter(migration, migration::Stage::kPrepared);
    if (!migration.order.programs_travel) migration.driver->Send({Kind::kJoinRequest});
    return;
  }
  const size_t kind = list.front().request.index();
  for (uint32_t i = 0;
       i < kPreparationsAtOnce && !list.empty() && list.front().request.index() == kind; ++i) {
    const Preparation& step = list.front();
    contexts_.Execute({*step.context, step.memory, step.inheritance, OpenStep(migration)},
                      step.request);
    list.pop_front();
  }
}

void MigrationTarget::GetReady(Migration& migration) {
  const bool all_returned = std::ranges::all_of(
      migration.contexts, [](const Context* context) { return context->on_resumed != nullptr; });
  if ((all_returned || migration.order.programs_travel) &&
      !std::exchange(migration.told_prepared, true))
    migration.driver->Send({Kind::kPrepared});
  if (!all_returned || !migration.state) return;
  if (!std::exchange(migration.windows_bound, true)) {
    if (!VisitContexts(migration, *migration.state,
                       std::bind_front(&Restorer::TakeBindings, &restorer_))) {
      migration.abort_reason = kUnlikePlan;
      return;
    }
    for (Context* context : migration.contexts)
      rebinder_.RebindWindows(*context, OpenStep(migration));
  }
  if (migration.open_steps != 0 || migration.abort_reason) return;
  migration.deadline = kNever;
  Enter(migration, migration::Stage::kReady);
}

// A container that has just left may be coming back, while its old QPs still have their numbers.
bool MigrationTarget::IsInItsOwnWay(const Migration& migration) const {
  return std::ranges::any_of(registry_.contexts(), [&](const Context& context) {
    const Container& owner = *context.container;
    return context.closing && std::ranges::any_of(migration.order.containers, [&](ContainerId id) {
             const Container& coming = registry_.ContainerAt(id);
             return coming.tenant == owner.tenant && coming.addresses == owner.addresses;
           });
  });
}

void MigrationTarget::Refuse(Migration& migration, const std::string& why) {
  SetAbsent(registry_, migration, Time::min());
  migration.driver->Send({Kind::kRefusal, why});
  Enter(migration, migration::Stage::kAborted, why);
}

void MigrationTarget::Advance(Migration& migration) {
  using enum migration::Stage;
  if (migration.stage == kReady) {
    if (migration.decision == false) Refuse(migration, "it was cancelled");
    if (migration.decision != true) return;
    SetAbsent(registry_, migration, Time::min());
    restorer_.Resume(migration);
    return Enter(migration, kMigrated);
  }
  if (migration.deadline == kNever) {
    migration.deadline =
        runtime_.now() + migration.order.time_to_prepare + migration.order.time_to_stop;
    SetAbsent(registry_, migration, kNever);
  }
  if (Require(migration, CheckViable(registry_, migration)) && migration.stage == kNew &&
      IsInItsOwnWay(migration)) {
    migration.review_at = runtime_.now() + kClosingCheckInterval;
    return;
  }
  for (const migration::Message& message : std::exchange(migration.inbox, {})) {
    if (!migration.abort_reason) Read(migration, message);
  }
  if (!migration.abort_reason && migration.stage == kPreparing) Prepare(migration);
  if (!migration.abort_reason && migration.stage == kPrepared) GetReady(migration);
  if (!migration.abort_reason && runtime_.now() >= migration.deadline)
    migration.abort_reason = "the container did not arrive in time";
  if (migration.abort_reason) Refuse(migration, *migration.abort_reason);
}

Verdict MigrationTarget::Run(const Command& command, const abi::Return& /*request*/) {
  Context& context = command.context;
  if (context.presence != Presence::kComing || context.page_memory.data != nullptr)
    return kNotComing;
  RETURN_IF_ERROR(Restorer::FindRings(context, command.memory));
  command.reply({});
  return {};
}

Verdict MigrationTarget::Run(const Command& command, const abi::Resume& /*request*/) {
  Context& context = command.context;
  if (context.presence != Presence::kComing) return kNotComing;
  if (context.page_memory.data == nullptr ||
      std::ranges::any_of(context.regions,
                          [](const auto& entry) { return entry.second.lkey == nic::kNoKey; }))
    return Refusal{EINVAL, "the context's rings or regions have not all been returned"};
  context.on_resumed = command.reply;
  wake_migrations_();
  return {};
}

}  // namespace freeflow
