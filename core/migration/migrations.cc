#include "core/migration/migrations.h"

#include <algorithm>
#include <cassert>
#include <utility>
#include <variant>
#include <vector>

namespace freeflow {

Migrations::Migrations(Runtime& runtime, Registry& registry, RkeyCache& rkeys, Contexts& contexts,
                       Capturer& capturer, MigrationSource& source, MigrationTarget& target)
    : runtime_(runtime),
      registry_(registry),
      rkeys_(rkeys),
      contexts_(contexts),
      capturer_(capturer),
      source_(source),
      target_(target) {}

void Migrations::EndMigration(const Migration& migration) {
  for (Context* context : migration.contexts) {
    if (context->IsAway()) rkeys_.RevokeAllKeys(*context);
    if (context->IsAway() || context->close_wanted) contexts_.DiscardContext(*context);
  }
  for (const ContainerId id : migration.order.containers) {
    Container& container = registry_.ContainerAt(id);
    container.migrating = false;
    contexts_.ReapContainer(container);
  }
}

void Migrations::Review() {
  registry_.ForgetExpiredAbsences();
  for (auto it = migrations_.begin(); it != migrations_.end();) {
    Migration& migration = it->second;
    migration.review_at = kNever;
    migration.arrives ? target_.Advance(migration) : source_.Advance(migration);
    if (migration.stage >= migration::Stage::kMigrated) {
      EndMigration(migration);
      it = migrations_.erase(it);
    } else {
      review_.SetNoLaterThan(std::min(migration.deadline, migration.review_at));
      ++it;
    }
  }
}

Migration& Migrations::AddMigration(migration::Id id, migration::Order order,
                                    migration::Driver& driver) {
  for (const ContainerId container : order.containers) {
    assert(!registry_.ContainerAt(container).migrating);
    registry_.ContainerAt(container).migrating = true;
  }
  ReviewSoon();
  return migrations_[id] = {std::move(order), &driver};
}

void Migrations::StartSource(migration::Id id, migration::Order order, migration::Driver& driver) {
  Migration& migration = AddMigration(id, std::move(order), driver);
  std::map<ContainerId, std::vector<Context*>> open;
  for (Context& context : registry_.contexts()) {
    if (!context.closing) open[context.container->id].push_back(&context);
  }
  for (const ContainerId container : migration.order.containers)
    std::ranges::copy(open[container], std::back_inserter(migration.contexts));
  for (Context* context : migration.contexts) context->presence = Presence::kStill;
}

void Migrations::StartTarget(migration::Id id, migration::Order order, migration::Driver& driver) {
  AddMigration(id, std::move(order), driver).arrives = true;
}

void Migrations::Deliver(migration::Id id, migration::Message message) {
  if (Migration* migration = Find(migrations_, id)) migration->inbox.push_back(std::move(message));
  ReviewSoon();
}

void Migrations::Decide(migration::Id id, bool migrated) {
  if (Migration* migration = Find(migrations_, id)) migration->decision = migrated;
  ReviewSoon();
}

Result<> Migrations::CheckMigratable(ContainerId id) const {
  if (registry_.ContainerAt(id).migrating) return Failure{"it is migrating already; wait for that"};
  for (const Context& context : registry_.contexts()) {
    if (context.container->id != id || context.closing) continue;
    RETURN_IF_ERROR(capturer_.CheckMigratable(context));
  }
  return {};
}

void Migrations::Execute(Command command, const abi::Request& request) {
  if (command.context.presence != Presence::kComing) return command.reply(kMigrating.ToReply());
  if (std::holds_alternative<abi::ReturnRegion>(request) ||
      std::holds_alternative<abi::ConnectChannel>(request))
    return contexts_.Execute(std::move(command), request);
  command.reply = contexts_.OpenCommand(command.context, std::move(command.reply));
  Verdict verdict = kMigrating;
  if (const auto* rings = std::get_if<abi::Return>(&request))
    verdict = target_.Run(command, *rings);
  if (const auto* last = std::get_if<abi::Resume>(&request)) verdict = target_.Run(command, *last);
  if (!verdict) command.reply(verdict.error().ToReply());
}

}  // namespace freeflow
