// The target's end of a migration (protocol.h).
#pragma once

#include <functional>
#include <string>

#include "core/device/registry.h"
#include "core/migration/restorer.h"
#include "core/migration/window_rebinder.h"
#include "core/runtime/runtime.h"
#include "core/verbs/contexts.h"

namespace freeflow {

class MigrationTarget {
 public:
  MigrationTarget(Runtime& runtime, Registry& registry, Contexts& contexts,
                  WindowRebinder& rebinder, Restorer& restorer,
                  std::function<void()> wake_migrations);

  // Takes it as far as it can go now.
  void Advance(Migration& migration);

  // A program brings its rings, and then says that it has brought everything.
  Verdict Run(const Command& command, const abi::Return& request);
  Verdict Run(const Command& command, const abi::Resume& request);

 private:
  ReplyOnce OpenStep(Migration& migration);
  void Read(Migration& migration, const migration::Message& message);
  void Prepare(Migration& migration);
  void GetReady(Migration& migration);
  bool IsInItsOwnWay(const Migration& migration) const;
  void Refuse(Migration& migration, const std::string& why);

  Runtime& runtime_;
  Registry& registry_;
  Contexts& contexts_;
  WindowRebinder& rebinder_;
  Restorer& restorer_;
  std::function<void()> wake_migrations_;
};

}  // namespace freeflow
