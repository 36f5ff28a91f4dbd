#include "sim/engine/journey.h"

#include <algorithm>
#include <utility>

namespace freeflow::sim {

Journey::Journey(Cluster& cluster, uint32_t connection, const Relocation& relocation,
                 MoveRecord& record, Stopwatch& copying, std::function<void()> on_over)
    : cluster_(cluster),
      id_(move::Id{connection}),
      relocation_(relocation),
      record_(record),
      copying_(copying),
      on_over_(std::move(on_over)) {
  record_.outcome = MoveRecord::Outcome::kRunning;
  record_.start = now();
  copier_ = std::make_unique<Copier>(
      cluster, connection, source_.node, target_.node, [this](std::string_view failure) {
        if (failure.empty()) return PreCopy(UINT64_MAX);
        GiveUp("the connection for its memory was " + std::string(failure));
      });
}

void Journey::OnCompletions() {
  if (!copier_) return;
  copier_->OnCompletions();
  record_.copied_bytes = copier_->copied_bytes();
}

void Journey::Copy(uint64_t bytes, const std::function<void()>& then) {
  is_copying_ = true;
  copying_.Start(roce::TimeOf(now()));
  copier_->Copy(bytes, [=, this](std::string_view failure) {
    StopCopying();
    failure.empty() ? then() : GiveUp("the copy of its memory ended with " + std::string(failure));
  });
}

void Journey::StopCopying() {
  if (!std::exchange(is_copying_, false)) return;
  copying_.Stop(roce::TimeOf(now()));
  if (record_.handed_over != kNoTime) record_.copied = now();
}

// No page is written twice before all have been written once.
uint64_t Journey::DirtyBytes(Picos until) const {
  const uint64_t all = relocation_.memory_bytes - relocation_.writable_bytes;
  if (round_began_ == kNoTime) return all;
  const double bytes =
      static_cast<double>(relocation_.dirty_bits) / 8 * roce::SecondsIn(until - round_began_);
  return std::min(all, static_cast<uint64_t>(bytes));
}

void Journey::PreCopy(uint64_t last_bytes) {
  const uint64_t bytes = DirtyBytes(now());
  if (bytes <= settings_.stop_below_bytes || bytes >= last_bytes ||
      record_.rounds == settings_.rounds)
    return program_.Hold([this] { Depart(); });
  ++record_.rounds;
  round_began_ = now();
  Copy(bytes, [=, this] { PreCopy(bytes); });
}

void Journey::Depart() {
  record_.qps = program_.CountQps();
  source_.container = program_.container();
  source_.host.shard().Depart(id_, {{source_.container}, /*programs_travel=*/true}, source_);
  target_.host.Later([this] {
    target_.container = cluster_.Admit(record_.container, target_.node);
    target_.host.shard().Expect(id_, {{target_.container}, /*programs_travel=*/true}, target_);
  });
}

// Over the management network, one after another.
void Journey::End::Send(move::Message message) {
  if (message.kind == move::Message::Kind::kState)
    journey.record_.checkpoint_bytes = message.body.size();
  sends_until =
      std::max(sends_until, journey.now()) +
      roce::TimeToSend(message.body.size(), static_cast<double>(journey.settings_.management_bits));
  letters.emplace_back(sends_until + journey.cluster_.scenario.message_delay, std::move(message));
  post.Set(letters.front().first);
}

void Journey::End::DeliverLetters() {
  SimulatedHost& other = this == &journey.source_ ? journey.target_.host : journey.source_.host;
  for (; !letters.empty(); letters.pop_front()) {
    if (letters.front().first > journey.now()) return post.Set(letters.front().first);
    other.Later([&other, id = journey.id_, message = std::move(letters.front().second)] {
      other.shard().Deliver(id, message);
    });
  }
}

void Journey::End::OnStage(move::Stage next, const std::string& why) {
  if (journey.record_.why.empty()) journey.record_.why = why;
  if (next == move::Stage::kStopping) {
    journey.program_.Freeze();
    journey.record_.frozen = journey.now();
  }
  host.Later([this, next] { journey.React(*this, next); });
}

void Journey::React(End& end, move::Stage stage) {
  using enum move::Stage;
  end.stage = stage;
  if (stage == kHandedOver) CopyRest();
  if (stage == kReady || stage == kInDoubt) AskArbiter(stage == kReady);
  if (stage < kMoved) return;
  if ((stage == kMoved) == (&end == &source_)) {
    cluster_.Evict(end.container, end.node);
  } else {
    program_.Settle(end.host, end.container);
    Thaw();
  }
  if (source_.stage >= kMoved && target_.stage >= kMoved) Finish();
}

// The NIC and the core write without marking a page dirty, so what they can write waits until now.
void Journey::CopyRest() {
  record_.handed_over = now();
  record_.final_bytes =
      DirtyBytes(record_.frozen) + relocation_.writable_bytes + program_.CountWritableBytes();
  Copy(record_.final_bytes, [this] {
    return_steps_ = program_.ListReturnSteps();
    target_.host.Later([this] { Return(0); });
  });
}

// The last step is answered with the verdict, which the stages tell too.
void Journey::Return(size_t step) {
  if (verdict_ || target_.stage >= move::Stage::kMoved) return return_steps_.clear();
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

// A copy runs either before the cores know of the move, or after the state has been handed over.
void Journey::GiveUp(const std::string& why) {
  if (record_.why.empty()) record_.why = why;
  record_.handed_over == kNoTime ? Finish() : AskArbiter(false);
}

void Journey::AskArbiter(bool wish) {
  if (verdict_) return;
  verdict_ = wish;
  arbiter_.Set(now() + settings_.arbiter_delay);
}

void Journey::Announce() {
  if (*verdict_) cluster_.Announce(record_.container, target_.node);
  for (End* end : {&source_, &target_})
    end->host.Later([this, end] { end->host.shard().Decide(id_, *verdict_); });
}

void Journey::Thaw() {
  StopCopying();
  if (record_.frozen != kNoTime) record_.thawed = now();
  for (const uint64_t cookie : program_.Thaw()) cluster_.observer.completed(cookie);
}

void Journey::Finish() {
  using enum MoveRecord::Outcome;
  record_.outcome = verdict_ == true ? kMoved : kCalledOff;
  if (record_.outcome == kMoved) record_.why.clear();
  record_.end = now();
  copier_->Close([this] { copier_.reset(); });
  on_over_();
}

}  // namespace freeflow::sim
