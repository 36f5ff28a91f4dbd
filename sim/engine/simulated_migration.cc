#include "sim/engine/simulated_migration.h"

#include <algorithm>
#include <utility>

namespace freeflow::sim {

SimulatedMigration::SimulatedMigration(Cluster& cluster, uint32_t connection,
                                       const Relocation& relocation, MigrationRecord& record,
                                       Stopwatch& copying, std::function<void()> on_over)
    : cluster_(cluster),
      id_(migration::Id{connection}),
      relocation_(relocation),
      record_(record),
      copying_(copying),
      on_over_(std::move(on_over)) {
  record_.outcome = MigrationRecord::Outcome::kRunning;
  record_.start = now();
  copier_ = std::make_unique<Copier>(
      cluster, connection, source_.node, target_.node, [this](std::string_view failure) {
        if (failure.empty()) return PreCopy(UINT64_MAX);
        GiveUp("the connection for its memory was " + std::string(failure));
      });
}

void SimulatedMigration::OnCompletions() {
  if (!copier_) return;
  copier_->OnCompletions();
  record_.copied_bytes = copier_->copied_bytes();
}

void SimulatedMigration::Copy(uint64_t bytes, const std::function<void()>& then) {
  is_copying_ = true;
  copying_.Start(roce::TimeOf(now()));
  copier_->Copy(bytes, [=, this](std::string_view failure) {
    StopCopying();
    failure.empty() ? then() : GiveUp("the copy of its memory ended with " + std::string(failure));
  });
}

void SimulatedMigration::StopCopying() {
  if (!std::exchange(is_copying_, false)) return;
  copying_.Stop(roce::TimeOf(now()));
  if (record_.handed_over != kNoTime) record_.copied = now();
}

// No page is written twice before all have been written once.
uint64_t SimulatedMigration::DirtyBytes(Picos until) const {
  const uint64_t all = relocation_.memory_bytes - relocation_.writable_bytes;
  if (round_began_ == kNoTime) return all;
  const double bytes =
      static_cast<double>(relocation_.dirty_bits) / 8 * roce::SecondsIn(until - round_began_);
  return std::min(all, static_cast<uint64_t>(bytes));
}

void SimulatedMigration::PreCopy(uint64_t last_bytes) {
  const uint64_t bytes = DirtyBytes(now());
  if (bytes <= settings_.stop_below_bytes || bytes >= last_bytes ||
      record_.rounds == settings_.rounds)
    return program_.Hold([this] { StartSource(); });
  ++record_.rounds;
  round_began_ = now();
  Copy(bytes, [=, this] { PreCopy(bytes); });
}

void SimulatedMigration::StartSource() {
  record_.qps = program_.CountQps();
  source_.container = program_.container();
  source_.host.shard().StartSource(id_, {{source_.container}, /*programs_travel=*/true}, source_);
  target_.host.Later([this] {
    target_.container = cluster_.Admit(record_.container, target_.node);
    target_.host.shard().StartTarget(id_, {{target_.container}, /*programs_travel=*/true}, target_);
  });
}

// Over the management network, one after another.
void SimulatedMigration::End::Send(migration::Message message) {
  if (message.kind == migration::Message::Kind::kState)
    simulated.record_.checkpoint_bytes = message.body.size();
  sends_until = std::max(sends_until, simulated.now()) +
                roce::TimeToSend(message.body.size(),
                                 static_cast<double>(simulated.settings_.management_bits));
  outbox.emplace_back(sends_until + simulated.cluster_.scenario.message_delay, std::move(message));
  post.Set(outbox.front().first);
}

void SimulatedMigration::End::DeliverDue() {
  SimulatedHost& other =
      this == &simulated.source_ ? simulated.target_.host : simulated.source_.host;
  for (; !outbox.empty(); outbox.pop_front()) {
    if (outbox.front().first > simulated.now()) return post.Set(outbox.front().first);
    other.Later([&other, id = simulated.id_, message = std::move(outbox.front().second)] {
      other.shard().Deliver(id, message);
    });
  }
}

void SimulatedMigration::End::OnStage(migration::Stage next, const std::string& why) {
  if (simulated.record_.why.empty()) simulated.record_.why = why;
  if (next == migration::Stage::kStopping) {
    simulated.program_.Freeze();
    simulated.record_.frozen = simulated.now();
  }
  host.Later([this, next] { simulated.React(*this, next); });
}

void SimulatedMigration::React(End& end, migration::Stage stage) {
  using enum migration::Stage;
  end.stage = stage;
  if (stage == kHandedOver) CopyRest();
  if (stage == kReady || stage == kInDoubt) AskArbiter(stage == kReady);
  if (stage < kMigrated) return;
  if ((stage == kMigrated) == (&end == &source_)) {
    cluster_.Evict(end.container, end.node);
  } else {
    program_.Settle(end.host, end.container);
    Thaw();
  }
  if (source_.stage >= kMigrated && target_.stage >= kMigrated) Finish();
}

// The NIC and the core write without marking a page dirty, so what they can write waits until now.
void SimulatedMigration::CopyRest() {
  record_.handed_over = now();
  record_.final_bytes =
      DirtyBytes(record_.frozen) + relocation_.writable_bytes + program_.CountWritableBytes();
  Copy(record_.final_bytes, [this] {
    return_steps_ = program_.ListReturnSteps();
    target_.host.Later([this] { Return(0); });
  });
}

// The last step is answered with the verdict, which the stages tell too.
void SimulatedMigration::Return(size_t step) {
  if (verdict_ || target_.stage >= migration::Stage::kMigrated) return return_steps_.clear();
  const Program::Step next = return_steps_[step];
  const bool is_last = step + 1 == return_steps_.size();
  if (is_last) return_steps_ = {};
  const auto on_reply = [=, this](const abi::Reply& reply) {
    if (is_last && reply.error == 0) return;
    target_.host.Later(
        [=, this] { reply.error == 0 ? Return(step + 1) : GiveUp(reply.reason.data()); });
  };
  target_.host.shard().Execute(ContextId{Raw(target_.container)}, next.request, next.memory,
                               on_reply);
}

// A copy runs either before the cores know of the migration, or after the state has been handed
// over.
void SimulatedMigration::GiveUp(const std::string& why) {
  if (record_.why.empty()) record_.why = why;
  record_.handed_over == kNoTime ? Finish() : AskArbiter(false);
}

void SimulatedMigration::AskArbiter(bool requested) {
  if (verdict_) return;
  verdict_ = requested;
  arbiter_.Set(now() + settings_.arbiter_delay);
}

void SimulatedMigration::Announce() {
  if (*verdict_) cluster_.Announce(record_.container, target_.node);
  for (End* end : {&source_, &target_})
    end->host.Later([this, end] { end->host.shard().Decide(id_, *verdict_); });
}

void SimulatedMigration::Thaw() {
  StopCopying();
  if (record_.frozen != kNoTime) record_.thawed = now();
  for (const uint64_t cookie : program_.Thaw()) cluster_.observer.completed(cookie);
}

void SimulatedMigration::Finish() {
  using enum MigrationRecord::Outcome;
  record_.outcome = verdict_ == true ? kMigrated : kAborted;
  if (record_.outcome == kMigrated) record_.why.clear();
  record_.end = now();
  copier_->Close([this] { copier_.reset(); });
  on_over_();
}

}  // namespace freeflow::sim
