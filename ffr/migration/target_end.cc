#include "ffr/migration/target_end.h"

#include <fmt/format.h>

namespace freeflow::router {
namespace {

constexpr Duration kFlowCheckInterval = std::chrono::microseconds(250);
// A connection that takes longer has a peer that is migrating too, or gone.
constexpr Duration kLongestWaitForFlow = std::chrono::seconds(2);

}  // namespace

void TargetEnd::Start() {
  for (Containers::Container* container : containers()) {
    container->admission.is_closed = true;
    container->admission.on_failed_return = [this, name = container->spec.name,
                                             weak = weak_from_this()](const std::string& why) {
      if (const auto alive = weak.lock())
        Later(std::bind_front(&TargetEnd::Cancel, this, fmt::format("{}: {}", name, why)))();
    };
  }
  EnterShard();
  shard().StartTarget(id_, order_, *this);
}

void TargetEnd::Decide(bool migrated) {
  decided_at_ = Now();
  for (Containers::Container* container : containers()) {
    if (migrated) parts_.containers.SetHeld(*container, true);
  }
  shard().Decide(id_, migrated);
}

ContextId TargetEnd::NameContext(ContainerId container, ContextId token) {
  return names_[container][token] = parts_.containers.NewContextId();
}

void TargetEnd::React(migration::Stage stage, const std::string& why) {
  using enum migration::Stage;
  if (stage == kPrepared) {
    for (Containers::Container* container : containers())
      container->admission.awaited = names_[container->id];
    Report({kPreparing});
  } else if (stage == kReady) {
    Report({stage});
  } else if (stage == kMigrated) {
    for (Containers::Container* container : containers()) {
      container->last_report.reset();
      if (!order_.ignores_quotas) container->brought = shard().Report(container->id).traffic;
    }
    Admit();
    ticker_.Start(kFlowCheckInterval);
  } else if (stage == kAborted) {
    Admit();
    for (Containers::Container* container : containers()) {
      while (!container->sessions.empty())
        Containers::EndSession(*container, container->sessions.begin()->first, {});
    }
    Report({stage, why});
  }
}

void TargetEnd::Admit() {
  for (Containers::Container* container : containers()) container->admission = {};
}

void TargetEnd::OnTick() {
  const Duration took = Now() - decided_at_;
  if (took < kLongestWaitForFlow && shard().IsRelinking(order_.containers)) return;
  ticker_.Stop();
  Report({.event = migration::Stage::kMigrated, .took_ns = took.count()});
}

}  // namespace freeflow::router
