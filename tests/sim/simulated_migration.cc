#include "tests/sim/simulated_migration.h"

#include <gtest/gtest.h>

namespace freeflow::test {

SimulatedMigration::SimulatedMigration(Cluster& cluster, Program& program, uint32_t to,
                                       uint64_t seed, migration::Order order,
                                       const std::function<void(Shard&, ContainerId)>& at_target)
    : cluster_(cluster),
      program_(program),
      random_(seed),
      id_(migration::Id{random_()}),
      source_(*this, program.node(), program.container),
      target_(*this, cluster.node(to), ContainerId{random_()}),
      travels_(order.programs_travel),
      memories_(std::make_shared<std::vector<std::shared_ptr<void>>>()) {
  std::erase_if(program.memories_, [](const auto& memory) { return memory.expired(); });
  for (const auto& memory : program.memories_) memories_->push_back(memory.lock());
  program.rests_ = true;
  order.containers = {source_.container};
  source_.node.shard().StartSource(id_, order, source_);
  order.containers = {target_.container};
  target_.node.shard().AddContainer(target_.container, program.tenant,
                                    Addresses::Of(program.address));
  if (at_target) at_target(target_.node.shard(), target_.container);
  target_.node.shard().StartTarget(id_, order, target_);
}

bool SimulatedMigration::Finish() {
  EXPECT_TRUE(cluster_.RunUntil([this] { return IsOver(); }, std::chrono::minutes(5)))
      << int{Raw(source_.stage)} << " " << int{Raw(target_.stage)};
  return verdict == true;
}

void SimulatedMigration::Crash(NodeId node) {
  for (End* end : {&source_, &target_}) {
    if (end->node.id() != node || end->IsOver()) continue;
    end->crashed = true;
    // Both make the shard drop its part without touching the rings again.
    end->node.shard().Decide(id_, end == &source_ && end->stage >= migration::Stage::kHandedOver);
  }
}

int SimulatedMigration::CountHosts() const {
  int count = 0;
  for (const End* end : {&source_, &target_}) {
    const bool keeps =
        end->stage == (end == &source_ ? migration::Stage::kAborted : migration::Stage::kMigrated);
    // What a router loses in a crash is still its host's.
    count += end->crashed ? verdict.value_or(false) == (end == &target_) : keeps;
  }
  return count;
}

void SimulatedMigration::End::Send(migration::Message message) {
  End& other = this == &simulated.source_ ? simulated.target_ : simulated.source_;
  simulated.on_message(message);
  if (message.kind == migration::Message::Kind::kState) simulated.state = message.body;
  cut_off = cut_off || crashed || !simulated.cluster_.HaveContact(node.id(), other.node.id());
  if (cut_off) return;
  const Time now = simulated.cluster_.now();
  last_delivery = std::max(last_delivery, now + simulated.Soon());
  simulated.cluster_.After(last_delivery - now, [&other, message = std::move(message)] {
    other.node.shard().Deliver(other.simulated.id_, message);
  });
}

void SimulatedMigration::End::OnStage(migration::Stage next, const std::string& reason) {
  stage = next;
  if (simulated.why.empty()) simulated.why = reason;
  simulated.has_stopped = simulated.has_stopped || next == migration::Stage::kStopping;
  simulated.on_step(next);
  simulated.cluster_.After({}, [this, next] { simulated.React(*this, next); });
}

void SimulatedMigration::React(End& end, migration::Stage stage) {
  using enum migration::Stage;
  if (stage == (travels_ ? kHandedOver : kJoining)) cluster_.After(Soon(), [this] { Return(0); });
  if (stage == kReady || stage == kInDoubt) AskArbiter(end, stage == kReady);
  if (stage == (&end == &source_ ? kMigrated : kAborted))
    end.node.shard().RemoveContainer(end.container);
  if (&end == &source_ && stage == kAborted) program_.rests_ = false;
  if (end.crashed && stage >= kMigrated) program_.rests_ = false;
}

void SimulatedMigration::Return(size_t step) {
  if (source_.IsOver() || target_.IsOver()) return;
  const ContextId context{Raw(target_.container)};
  abi::Request request = abi::Resume{};
  SharedMemory memory;
  if (step == 0) {
    request = abi::Return{};
    memory = sim::RingFile(memories_);
  } else if (step <= program_.regions_.size()) {
    const auto& [handle, region] =
        *std::next(program_.regions_.begin(), static_cast<ptrdiff_t>(step) - 1);
    request = abi::ReturnRegion{handle, region.first};
    memory = {region.second.data, region.second.size, memories_};
  }
  const bool last = std::holds_alternative<abi::Resume>(request);
  target_.node.shard().Execute(context, request, memory, [=, this](const abi::Reply& reply) {
    cluster_.After(Soon(), [=, this] {
      if (reply.error != 0) return target_.node.shard().CloseContext(context, [] {});
      if (!last) return Return(step + 1);
      program_.node_ = &target_.node;
      program_.container = target_.container;
      program_.context = context;
      program_.rests_ = false;
      program_.RingDoorbell();
    });
  });
}

// A node that has lost contact with the other end may not reach the arbiter either.
void SimulatedMigration::AskArbiter(End& end, bool requested) {
  cluster_.After(Soon(), [this, &end, requested] {
    if (end.crashed) return;
    if (!cluster_.HaveContact(source(), target()) && random_() % 4 != 0)
      return cluster_.After(std::chrono::milliseconds(500),
                            [this, &end, requested] { AskArbiter(end, requested); });
    if (!verdict) {
      verdict = requested;
      on_step(migration::Stage::kNew);
      if (requested) Announce();
    }
    cluster_.After(Soon(), [this, &end] {
      if (end.crashed) return;
      if (*verdict && &end == &target_) end.node.beliefs.erase({program_.tenant, program_.address});
      end.node.shard().Decide(id_, *verdict);
      if (*verdict && !source_.crashed && cluster_.HaveContact(source(), target()))
        source_.node.shard().Decide(id_, true);
    });
  });
}

void SimulatedMigration::Announce() {
  const std::pair key(program_.tenant, program_.address);
  cluster_.directory[key] = target();
  for (uint32_t i = 0; i < cluster_.size(); ++i) {
    Node& node = cluster_.node(i);
    node.beliefs.emplace(key, source());
    cluster_.After(Duration(random_() % longest_lookup.count()), [&node, key] {
      node.beliefs.erase(key);
      node.shard().OnDirectoryChanged();
    });
  }
}

}  // namespace freeflow::test
