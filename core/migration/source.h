// The source's end of a migration (protocol.h).
#pragma once

#include <optional>
#include <string>

#include "core/connection/quiescer.h"
#include "core/device/registry.h"
#include "core/migration/capturer.h"
#include "core/migration/restorer.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class MigrationSource {
 public:
  MigrationSource(Runtime& runtime, Registry& registry, Quiescer& quiescer, Capturer& capturer,
                  Restorer& restorer);

  // Takes it as far as it can go now.
  void Advance(Migration& migration);

 private:
  Result<> CheckMigratable(const Migration& migration) const;
  void Stay(Migration& migration, const std::string& why);
  void SendPlan(Migration& migration);
  void Stop(Migration& migration);
  void HandOver(Migration& migration);
  void AwaitDecision(Migration& migration);

  Runtime& runtime_;
  Registry& registry_;
  Quiescer& quiescer_;
  Capturer& capturer_;
  Restorer& restorer_;
};

}  // namespace freeflow
