#include "tools/freeflow/migration/exit_side.h"

#include <poll.h>

#include "tools/freeflow/container/verdict.h"

namespace freeflow::cli {

void ExitSide::ReportStep(const std::string& step) {
  source_.Tell(admin::ReportMigration{.id = id_, .step = step});
}

void ExitSide::ReportResult(const nlohmann::json& result) {
  source_.Tell(admin::ReportMigration{.id = id_, .result = result});
  // So that it has been read before the connection closes.
  if (source_.router() != nullptr)
    std::ignore = source_.router()->Call(admin::FollowMigration{.id = id_});
}

Result<> ExitSide::Open() {
  api::Request request;
  *request.mutable_open_migration() = MigrationStepOf(source_.record(), to_, id_);
  const Result<api::Reply> reply = AskOrchestrator(source_.host(), request);
  is_open_ = static_cast<bool>(reply);
  return reply ? Result<>() : reply.error();
}

void ExitSide::StartSource(bool travels) {
  in_router_ = true;
  source_.Tell(admin::StartMigration{{.id = id_, .to = Raw(to_), .travels = travels}});
  if (source_.router() == nullptr) Act({migration::Stage::kAborted, "its router has gone"});
}

void ExitSide::Cancel(const std::string& cause) {
  if (why.empty()) why = cause;
  source_.Tell(admin::CancelMigration{why.substr(0, 1000)});
}

void ExitSide::LearnVerdict(bool migrated) {
  verdict = migrated;
  is_open_ = false;
  source_.Tell(admin::DecideMigration{migrated});
}

void ExitSide::Wait(int other) {
  const admin::Client* router = source_.router();
  std::array<pollfd, 2> watched = {{{source_.descriptors()[0], POLLIN, 0}, {other, POLLIN, 0}}};
  poll(watched.data(), watched.size(), router != nullptr && router->has_event() ? 0 : 1000);
  for (std::optional<admin::MigrationProgress> progress;
       in_router_ && (progress = source_.TakeProgress());)
    Act(*progress);
}

void ExitSide::Act(const admin::MigrationProgress& progress) {
  using enum migration::Stage;
  const migration::Stage stage = progress.event;
  if (why.empty() || (stage == kAborted && progress.why.starts_with(why))) why = progress.why;
  if (stage == kPreparing) ReportStep("The target is preparing its QPs and regions.");
  if (stage == kHandedOver) ReportStep("Its connections are at rest.");
  if (stage == kDetached) has_detached = true;
  if (stage == kInDoubt && !verdict) LearnVerdict(AwaitVerdict(source_.host(), Closing()));
  if (stage >= kMigrated) verdict = stage == kMigrated;
  if (stage == kMigrated) stopped_ns = progress.took_ns;
  if (stage >= kMigrated || source_.router() == nullptr) in_router_ = false;
}

void ExitSide::Close() {
  while (in_router_) Wait();
  // No target can be ready any more, so this only tidies up.
  if (std::exchange(is_open_, false) && verdict != true)
    std::ignore = AskOrchestrator(source_.host(), Closing());
}

api::Request ExitSide::Closing() const {
  api::Request request;
  *request.mutable_close_migration() = MigrationStepOf(source_.record(), to_, id_);
  return request;
}

}  // namespace freeflow::cli
