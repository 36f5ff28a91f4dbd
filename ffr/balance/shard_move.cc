#include "ffr/balance/shard_move.h"

namespace freeflow::router::balance {

using enum migration::Stage;

ShardMove::~ShardMove() {
  if (source_) source_->Abandon();
  if (target_) target_->Abandon();
}

void ShardMove::Start(uint32_t to) {
  for (const ContainerId id : containers_) {
    if (const Result<> added = parts_.containers.AddTwin(id, to); !added) {
      failure_ = added.error().message;
      return End();
    }
  }
  const migration::Order order{.containers = containers_, .ignores_quotas = true};
  source_ = std::make_shared<SourceEnd>(
      parts_, parts_.containers.Find(containers_.front())->runner.index(), order,
      MigrationEnd::Handlers{[this](auto message) { target_->Deliver(std::move(message)); },
                             std::bind_front(&ShardMove::OnSourceProgress, this)});
  target_ = std::make_shared<TargetEnd>(
      parts_, to, order,
      MigrationEnd::Handlers{[this](auto message) { source_->Deliver(std::move(message)); },
                             std::bind_front(&ShardMove::OnTargetProgress, this)});
  target_->Start();
  source_->Start();
}

bool ShardMove::GoesOn() {
  const Result<> verdict = handlers_.may_go_on();
  if (!verdict) source_->Cancel(verdict.error().message);
  return static_cast<bool>(verdict);
}

void ShardMove::OnSourceProgress(const MigrationEnd::Progress& progress) {
  if (progress.event == kPreparing) GoesOn();
  if (progress.event == kInDoubt) source_->Decide(false);
  if (progress.event == kAborted) target_->Decide(false);
  if (progress.event >= kMigrated) OnEndDone(progress.why);
}

void ShardMove::OnTargetProgress(const MigrationEnd::Progress& progress) {
  if (progress.event == kReady && source_->may_commit() && GoesOn()) {
    parts_.containers.SwapWithTwins(containers_);
    target_->Decide(true);
    source_->Decide(true);
  }
  if (progress.event == kAborted) source_->Cancel(progress.why);
  if (progress.event >= kMigrated) OnEndDone(progress.why);
}

void ShardMove::OnEndDone(const std::string& why) {
  if (failure_.empty()) failure_ = why;
  if (--open_ends_ == 0) End();
}

void ShardMove::End() {
  for (const ContainerId id : containers_) parts_.containers.RemoveTwin(id);
  handlers_.on_end(failure_.empty() ? Result<>() : Failure{failure_});
}

}  // namespace freeflow::router::balance
