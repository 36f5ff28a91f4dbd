#include "ffr/arrival.h"

#include <fmt/format.h>

namespace freeflow::router {
namespace {

constexpr Duration kFlowCheckInterval = std::chrono::microseconds(250);
// A connection that takes longer has a peer that is moving too, or gone.
constexpr Duration kLongestWaitForFlow = std::chrono::seconds(2);

}  // namespace

void Arrival::Start() {
  for (Containers::Container* container : containers()) {
    container->passage.is_closed = true;
    container->passage.on_failed_return = [this, name = container->spec.name,
                                           weak = weak_from_this()](const std::string& why) {
      if (const auto alive = weak.lock())
        Later(std::bind_front(&Arrival::Cancel, this, fmt::format("{}: {}", name, why)))();
    };
  }
  EnterShard();
  shard().Expect(id_, order_, *this);
}

void Arrival::Decide(bool moved) {
  decided_at_ = Now();
  for (Containers::Container* container : containers()) {
    if (moved) parts_.containers.SetHeld(*container, true);
  }
  shard().Decide(id_, moved);
}

ContextId Arrival::NameContext(ContainerId container, ContextId token) {
  return names_[container][token] = parts_.containers.NewContextId();
}

void Arrival::React(move::Stage stage, const std::string& why) {
  using enum move::Stage;
  if (stage == kPrepared) {
    for (Containers::Container* container : containers())
      container->passage.awaited = names_[container->id];
    Report({Event::Kind::kPreparing});
  } else if (stage == kReady) {
    Report({Event::Kind::kReady});
  } else if (stage == kMoved) {
    for (Containers::Container* container : containers()) {
      if (!order_.ignores_quotas) container->brought = shard().Report(container->id).traffic;
    }
    OpenPassages();
    ticker_.Start(kFlowCheckInterval);
  } else if (stage == kCalledOff) {
    OpenPassages();
    for (Containers::Container* container : containers()) {
      while (!container->sessions.empty())
        Containers::EndSession(*container, container->sessions.begin()->first, {});
    }
    Report({Event::Kind::kCalledOff, why});
  }
}

void Arrival::OpenPassages() {
  for (Containers::Container* container : containers()) container->passage = {};
}

void Arrival::OnTick() {
  const Duration took = Now() - decided_at_;
  if (took < kLongestWaitForFlow && shard().IsRelinking(order_.containers)) return;
  ticker_.Stop();
  Report({.kind = Event::Kind::kMoved, .took = took});
}

}  // namespace freeflow::router
