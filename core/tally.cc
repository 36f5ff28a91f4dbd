#include "core/tally.h"

#include <algorithm>

#include "core/link.h"

namespace freeflow {
namespace {

constexpr Duration kTallyInterval = std::chrono::milliseconds(100);
// With many busy QPs it is longer, so that they cause about 10,000 messages a second.
constexpr Duration kIntervalPerQp = std::chrono::microseconds(100);
constexpr Duration kLongestTallyInterval = std::chrono::seconds(2);
constexpr size_t kTalliesPerPoll = 16;

void NoteTraffic(ShardState& shard, Container& container) {
  if (!std::exchange(container.traffic_is_news, true)) shard.traffic_news.push_back(container.id);
}

// The last tally of a connection can come after this end's QP has gone.
Container* FindReceiver(ShardState& shard, NodeId from, const peer::Connection& connection) {
  if (const QueuePair* qp = FindConnected(shard, from, connection)) return qp->context->container;
  const auto tenant = shard.tenants.find(connection.tenant);
  if (tenant == shard.tenants.end() ||
      shard.host.Locate(connection.tenant, connection.from.address) != from)
    return nullptr;
  Container* only = nullptr;
  for (Container* container : tenant->second.containers) {
    if (container->addresses.Has(connection.to.address) &&
        std::exchange(only, container) != nullptr)
      return nullptr;
  }
  return only;
}

}  // namespace

void StartTally(ShardState& shard, QueuePair& qp) {
  qp.untold.listed = true;
  shard.untold_flows.push_back(qp.flow);
  if (shard.next_tally == kNever) shard.next_tally = shard.now + kTallyInterval;
}

void CountReceive(ShardState& shard, Container& container, uint64_t bytes) {
  ++container.traffic.peer_requests;
  container.traffic.received_bytes += bytes;
  NoteTraffic(shard, container);
}

void FinishTally(ShardState& shard, QueuePair& qp, const peer::Connection& connection) {
  const Untold untold = std::exchange(qp.untold, {.listed = qp.untold.listed});
  if (untold.requests == 0 && untold.bytes == 0) return;
  qp.told_bytes += untold.bytes;
  NoteTraffic(shard, *qp.context->container);
  if (!qp.link.peer_node) return;
  shard.Tell(*qp.link.peer_node,
             peer::Tally{connection, untold.requests, untold.bytes - untold.fetched_bytes,
                         untold.fetched_bytes});
}

void TellTallies(ShardState& shard) {
  if (shard.flows_to_tell.empty()) shard.flows_to_tell.swap(shard.untold_flows);
  for (size_t i = 0; i < kTalliesPerPoll && !shard.flows_to_tell.empty(); ++i) {
    if (QueuePair* qp = shard.flows[Raw(shard.flows_to_tell.back())]) {
      FinishTally(shard, *qp, ConnectionOf(*qp));
      qp->untold.listed = false;
    }
    shard.flows_to_tell.pop_back();
    ++shard.tallies_told;
  }
  if (!shard.flows_to_tell.empty()) return;
  const int64_t told = std::exchange(shard.tallies_told, 0);
  const Duration interval =
      std::clamp(kIntervalPerQp * told, kTallyInterval, kLongestTallyInterval);
  const bool rests = shard.untold_flows.empty() && interval == kTallyInterval;
  shard.next_tally = rests ? kNever : shard.now + interval;
}

void OnMessage(ShardState& shard, NodeId from, const peer::Tally& message) {
  Container* container = FindReceiver(shard, from, message.connection);
  if (container == nullptr) return;
  container->traffic.peer_requests += message.requests;
  container->traffic.received_bytes += message.sent_bytes;
  container->traffic.served_bytes += message.fetched_bytes;
  NoteTraffic(shard, *container);
}

}  // namespace freeflow
