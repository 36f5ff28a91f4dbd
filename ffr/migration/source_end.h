// The source's end of a migration. It brings the programs to rest first, and takes them back if the
// migration is aborted.
#pragma once

#include <optional>

#include "ffr/migration/migration_end.h"

namespace freeflow::router {

class SourceEnd final : public MigrationEnd {
 public:
  using MigrationEnd::MigrationEnd;

  void Start() override;
  void Decide(bool migrated) override;
  void Cancel(const std::string& why) override;

  // Of the migration, as it is once the plan has been sent.
  const std::vector<ContainerId>& migrants() const { return order_.containers; }
  // The shard has handed over, and has had no doubt since.
  bool may_commit() const { return stage_ == migration::Stage::kHandedOver; }
  Time stopped_at() const { return stopped_at_; }

  // Containers that cannot move are left out, in place of aborting the migration.
  bool leaves_behind = false;

 private:
  void Send(migration::Message message) override;
  void OnStage(migration::Stage stage, const std::string& why) override;
  void React(migration::Stage stage, const std::string& why) override;
  void OnTick() override;

  void CheckRest();
  void Detach();
  void CheckDetached();
  void TakeBack();
  void Thaw() const;
  void Abort(const std::string& why);
  void Notify(abi::Notice::Kind kind) const;

  migration::Stage stage_ = migration::Stage::kNew;
  bool resting_ = false;
  std::vector<ContainerId> left_;
  Time deadline_{};
  Time stopped_at_{};
  std::string why_;

  // Of programs that travel.
  std::string state_;
  bool has_let_go_ = false;
  bool detaching_ = false;
  bool takes_back_ = false;
  std::shared_ptr<MigrationEnd> way_back_;
};

}  // namespace freeflow::router
