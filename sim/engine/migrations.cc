#include "sim/engine/migrations.h"

#include <algorithm>
#include <set>

namespace freeflow::sim {

Migrations::Migrations(Cluster& cluster, Stopwatch& copying, std::function<void()> on_ended)
    : cluster_(cluster),
      copying_(copying),
      on_ended_(std::move(on_ended)),
      last_moves_(scenario_.workload_containers),
      loads_(cluster.network.nodes()) {
  for (uint32_t i = 0; i < scenario_.workload_containers; ++i) ++loads_[cluster.HostOf(i)];
  if (!has_ended()) due_.Set(scenario_.relocations.front().at);
}

void Migrations::OnCompletions(uint32_t connection) {
  simulations_[connection - scenario_.connections.size()].OnCompletions();
}

void Migrations::OnPayload(uint32_t container) {
  MigrationRecord* last = last_moves_[container];
  if (last != nullptr && last->thawed != kNoTime && last->first_payload == kNoTime)
    last->first_payload = cluster_.network.clock.now();
}

bool Migrations::IsMoving(uint32_t container) const {
  return last_moves_[container] != nullptr && last_moves_[container]->end == kNoTime;
}

void Migrations::OpenDueBatches() {
  for (; next_ < scenario_.relocations.size(); ++next_) {
    const Relocation& relocation = scenario_.relocations[next_];
    if (relocation.at > cluster_.network.clock.now()) {
      due_.Set(relocation.at);
      break;
    }
    Batch& batch = batches_.emplace_back(Batch{relocation});
    const auto add = [&](uint32_t container) {
      batch.waiting.push_back(&records_.emplace_back(MigrationRecord{container}));
    };
    if (relocation.container) add(*relocation.container);
    for (uint32_t i = 0; !relocation.container && i < scenario_.workload_containers; ++i) {
      if (cluster_.HostOf(i) == relocation.from ||
          (IsMoving(i) && last_moves_[i]->to == relocation.from))
        add(i);
    }
  }
  Advance();
}

void Migrations::Advance() {
  for (Batch& batch : batches_) {
    for (auto next = batch.waiting.begin();
         next != batch.waiting.end() && batch.running < batch.relocation.at_once;) {
      if (IsMoving((*next)->container)) {
        ++next;
      } else {
        Start(batch, **next);
        next = batch.waiting.erase(next);
      }
    }
  }
  batches_.remove_if(
      [](const Batch& batch) { return batch.waiting.empty() && batch.running == 0; });
  if (has_ended()) on_ended_();
}

Node Migrations::PickTarget(const Relocation& relocation) const {
  std::set<Node> draining;
  for (const Batch& batch : batches_) {
    if (!batch.relocation.container) draining.insert(batch.relocation.from);
  }
  return std::ranges::min(relocation.to, {}, [&](Node host) {
    return std::pair(draining.contains(host), loads_[host]);
  });
}

void Migrations::Start(Batch& batch, MigrationRecord& record) {
  const Relocation& relocation = batch.relocation;
  const Node from = cluster_.HostOf(record.container);
  record.from = from;
  if (relocation.container ? from == relocation.to.front() : from != relocation.from) {
    record.outcome = MigrationRecord::Outcome::kNeedless;
    record.why = relocation.container ? "it is on that host already" : "it is on another host";
    return;
  }
  const Node to = PickTarget(relocation);
  record.to = to;
  --loads_[from];
  ++loads_[to];
  ++batch.running;
  last_moves_[record.container] = &record;
  const auto on_over = [this, to, &batch, &record] {
    --loads_[to];
    ++loads_[cluster_.HostOf(record.container)];
    --batch.running;
    Advance();
  };
  simulations_.emplace_back(cluster_, scenario_.connections.size() + simulations_.size(),
                            relocation, record, copying_, on_over);
}

}  // namespace freeflow::sim
