#include "ffr/migration/migration_end.h"

namespace freeflow::router {

MigrationEnd::MigrationEnd(Parts parts, uint32_t shard, migration::Order order, Handlers handlers)
    : parts_(parts),
      shard_index_(shard),
      order_(std::move(order)),
      id_(migration::Id{Raw(parts.containers.NewContextId())}),
      handlers_(std::move(handlers)),
      ticker_(parts.loop, [this] {
        const auto alive = shared_from_this();
        OnTick();
      }) {}

void MigrationEnd::Abandon() { handlers_ = {}; }

void MigrationEnd::Send(migration::Message message) {
  parts_.loop.Soon([self = shared_from_this(), message = std::move(message)]() mutable {
    if (const auto send = self->handlers_.send) send(std::move(message));
  });
}

void MigrationEnd::OnStage(migration::Stage stage, const std::string& why) {
  parts_.loop.Soon([self = shared_from_this(), stage, why] { self->React(stage, why); });
  if (stage < migration::Stage::kMigrated) return;
  in_shard_ = false;
  parts_.loop.LetGo(shared_from_this());
}

void MigrationEnd::EnterShard() {
  in_shard_ = true;
  parts_.loop.Keep(shared_from_this());
}

std::vector<Containers::Container*> MigrationEnd::containers() const {
  std::vector<Containers::Container*> present;
  for (const ContainerId id : order_.containers) {
    if (Containers::Container* container = parts_.containers.FindOn(shard_index_, id))
      present.push_back(container);
  }
  return present;
}

void MigrationEnd::Report(const Progress& progress) const {
  if (const auto handler = handlers_.on_progress) handler(progress);  // it may abandon this
}

std::function<void()> MigrationEnd::Later(std::function<void()> action) {
  return [&loop = parts_.loop, weak = weak_from_this(), action = std::move(action)] {
    loop.Soon([weak, action] {
      if (const auto alive = weak.lock()) action();
    });
  };
}

}  // namespace freeflow::router
