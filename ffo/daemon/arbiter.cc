#include "ffo/daemon/arbiter.h"

#include "ffo/client/records.h"
#include "ffo/daemon/keys.h"
#include "ffo/daemon/placement.h"

namespace freeflow::ffo {
namespace {

std::string MigrationKeyOf(const records::Container& container) {
  return keys::OfMigration(NodeId{container.node()}, container.id());
}

// Null unless the store has this very move.
std::optional<records::Migration> FindMigration(const ClusterState& cluster,
                                                const api::MigrationStep& step) {
  auto migration = Decoded<records::Migration>(cluster.At(MigrationKeyOf(step.container())).value);
  return migration.id() == step.id() && migration.to() == step.to() && migration.to() != 0
             ? std::optional(migration)
             : std::nullopt;
}

// None if the migration is not open.
std::optional<Transaction> PlanTarget(const ClusterState& cluster, const api::MigrationStep& step) {
  std::optional<records::Migration> migration = FindMigration(cluster, step);
  if (!migration || migration->migrated()) return std::nullopt;
  migration->set_migrated(true);
  const std::string key = MigrationKeyOf(step.container());
  records::Container arrived = step.container();
  arrived.set_node(step.to());
  // The second is from when it last left this host.
  Transaction transaction{{cluster.AsItIs(key)},
                          {{key, migration->SerializeAsString()}, {MigrationKeyOf(arrived)}}};
  for (const auto& [entry, value] : EntriesOf(arrived)) {
    if (cluster.At(entry).value != value) transaction.writes.push_back({entry, value});
  }
  return transaction;
}

}  // namespace

Result<> OpenMigration(View& view, const api::MigrationStep& step) {
  const records::Container& container = step.container();
  records::Migration migration;
  migration.set_node(Raw(view.self()));
  migration.set_to(step.to());
  migration.set_id(step.id());
  Transaction transaction{{}, {{MigrationKeyOf(container), migration.SerializeAsString()}}};
  {
    const View::Lock lock(view);
    const std::string key = keys::OfContainer(container.tenant(), container.name());
    if (container.node() != Raw(view.self()) || step.to() == container.node() ||
        lock.cluster.At(key).value != container.SerializeAsString())
      return Failure{"the store does not have the container on this host; try again"};
    transaction.conditions = {lock.cluster.AsItIs(key)};
  }
  const Result<bool> committed = view.Commit(transaction);
  if (!committed) return committed.error();
  return *committed ? Result<>() : Failure{"the container has just changed; try again"};
}

Result<bool> CommitMigration(View& view, const api::MigrationStep& step) {
  if (step.to() != Raw(view.self())) return Failure{"that migration is to another host"};
  for (bool current = false;; current = true) {
    const std::optional<Transaction> plan = PlanTarget(View::Lock(view).cluster, step);
    if (plan) {
      Result<bool> committed = view.Commit(*plan);
      if (!committed || *committed) return committed;
    } else if (current) {
      // A try that seemed to fail may have done it, and the source may have cleared up since.
      const records::Container& container = step.container();
      const auto stored = Decoded<records::Container>(
          View::Lock(view)
              .cluster.At(keys::OfContainer(container.tenant(), container.name()))
              .value);
      return stored.id() == container.id() && stored.node() == step.to();
    } else {
      RETURN_IF_ERROR(view.CatchUp());
    }
  }
}

Result<bool> CloseMigration(View& view, const api::MigrationStep& step) {
  RETURN_IF_ERROR(view.CatchUp());
  for (const std::string key = MigrationKeyOf(step.container());;) {
    Transaction closing{{}, {{key}}};
    {
      const View::Lock lock(view);
      const std::optional<records::Migration> migration = FindMigration(lock.cluster, step);
      if (!migration || migration->migrated()) return migration.has_value();
      closing.conditions = {lock.cluster.AsItIs(key)};
    }
    if (const Result<bool> committed = view.Commit(closing); !committed) return committed.error();
  }
}

bool HasMovedAway(const ClusterState& cluster, const records::Container& container) {
  return Decoded<records::Migration>(cluster.At(MigrationKeyOf(container)).value).migrated();
}

}  // namespace freeflow::ffo
