// Runs this shard's ends of migrations (protocol.h). core/shard.h explains the public calls.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/datapath/rkey_cache.h"
#include "core/device/registry.h"
#include "core/migration/capturer.h"
#include "core/migration/source.h"
#include "core/migration/target.h"
#include "core/runtime/runtime.h"
#include "core/verbs/contexts.h"

namespace freeflow {

class Migrations {
 public:
  Migrations(Runtime& runtime, Registry& registry, RkeyCache& rkeys, Contexts& contexts,
             Capturer& capturer, MigrationSource& source, MigrationTarget& target);

  void StartSource(migration::Id id, migration::Order order, migration::Driver& driver);
  void StartTarget(migration::Id id, migration::Order order, migration::Driver& driver);
  void Deliver(migration::Id id, migration::Message message);
  void Decide(migration::Id id, bool migrated);
  Result<> CheckMigratable(ContainerId id) const;

  // A request of a program whose context is in a migration. Only a context that is coming takes
  // any.
  void Execute(Command command, const abi::Request& request);
  // Something has happened that a migration may be waiting for.
  void ReviewSoon() { review_.Set(Time::min()); }

 private:
  void EndMigration(const Migration& migration);
  void Review();
  Migration& AddMigration(migration::Id id, migration::Order order, migration::Driver& driver);

  Runtime& runtime_;
  Registry& registry_;
  RkeyCache& rkeys_;
  Contexts& contexts_;
  Capturer& capturer_;
  MigrationSource& source_;
  MigrationTarget& target_;
  std::map<migration::Id, Migration> migrations_;
  Timer review_{runtime_.timers(), [this] { Review(); }};
};

}  // namespace freeflow
