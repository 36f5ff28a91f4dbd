// The target's end of a migration. Its containers are here already, and empty.
#pragma once

#include <map>

#include "ffr/migration/migration_end.h"

namespace freeflow::router {

class TargetEnd final : public MigrationEnd {
 public:
  using MigrationEnd::MigrationEnd;

  void Start() override;
  void Decide(bool migrated) override;

 private:
  void React(migration::Stage stage, const std::string& why) override;
  void OnTick() override;
  ContextId NameContext(ContainerId container, ContextId token) override;
  void Admit();

  std::map<ContainerId, std::map<ContextId, ContextId>> names_;  // by token
  Time decided_at_{};
};

}  // namespace freeflow::router
