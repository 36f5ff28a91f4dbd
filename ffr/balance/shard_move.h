// A migration between two shards of this router, which is its arbiter too.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ffr/migration/source_end.h"
#include "ffr/migration/target_end.h"

namespace freeflow::router::balance {

class ShardMove {
 public:
  struct Handlers {
    // Asked when the programs are at rest, and again just before the decision.
    std::function<Result<>()> may_go_on;
    // The last call. It must not destroy the move.
    std::function<void(const Result<>&)> on_end;
  };

  // The containers are on one shard, and in no other migration.
  ShardMove(MigrationEnd::Parts parts, std::vector<ContainerId> containers, Handlers handlers)
      : parts_(parts), containers_(std::move(containers)), handlers_(std::move(handlers)) {}
  ~ShardMove();
  ShardMove(const ShardMove&) = delete;
  ShardMove& operator=(const ShardMove&) = delete;

  void Start(uint32_t to);

 private:
  bool GoesOn();
  void OnSourceProgress(const MigrationEnd::Progress& progress);
  void OnTargetProgress(const MigrationEnd::Progress& progress);
  void OnEndDone(const std::string& why);
  void End();

  MigrationEnd::Parts parts_;
  std::vector<ContainerId> containers_;
  Handlers handlers_;
  std::shared_ptr<SourceEnd> source_;
  std::shared_ptr<TargetEnd> target_;
  int open_ends_ = 2;
  std::string failure_;
};

}  // namespace freeflow::router::balance
