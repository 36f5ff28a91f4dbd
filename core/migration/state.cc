#include "core/migration/state.h"

#include <algorithm>
#include <optional>
#include <string>

namespace freeflow {

void Enter(Migration& migration, migration::Stage stage, const std::string& why) {
  migration.stage = stage;
  migration.driver->OnStage(stage, why);
}

void SetAbsent(Registry& registry, const Migration& migration, Time until) {
  for (const ContainerId id : migration.order.containers)
    registry.SetAbsent(registry.ContainerAt(id), until);
}

bool Require(Migration& migration, const Result<>& step) {
  if (!step) migration.abort_reason = step.error().message;
  return step.has_value();
}

Result<> CheckViable(Registry& registry, Migration& migration) {
  const auto refusal = std::ranges::find(migration.inbox, migration::Message::Kind::kRefusal,
                                         &migration::Message::kind);
  if (refusal != migration.inbox.end()) {
    migration.abort_reason = refusal->body;
    migration.inbox.clear();
  }
  if (migration.abort_reason) return Failure{*migration.abort_reason};
  if (migration.decision) return Failure{"it was cancelled"};
  if (std::ranges::any_of(migration.contexts, &Context::close_wanted) ||
      std::ranges::any_of(migration.order.containers,
                          [&](ContainerId id) { return registry.ContainerAt(id).removed; }))
    return Failure{"a program closed its device or ended meanwhile; try again"};
  return {};
}

}  // namespace freeflow
