#include "core/accounting/traffic_counters.h"

#include <algorithm>
#include <utility>

namespace freeflow {
namespace {

constexpr Duration kReportInterval = std::chrono::milliseconds(100);
// With many busy QPs it is longer, so that they cause about 10,000 messages a second.
constexpr Duration kIntervalPerQp = std::chrono::microseconds(100);
constexpr Duration kLongestReportInterval = std::chrono::seconds(2);
constexpr size_t kReportsPerPoll = 16;

}  // namespace

TrafficCounters::TrafficCounters(Runtime& runtime, Registry& registry)
    : runtime_(runtime), registry_(registry) {}

void TrafficCounters::CountOnRail(Container& container, Rail& rail, const Traffic& traffic) {
  rail.traffic += traffic;
  container.traffic_by_rail[Raw(rail.id)] += traffic;
  NoteNews(container);
}

void TrafficCounters::CountFailure(Container& container, Status status) {
  ++container.failures[std::min<size_t>(Raw(status), container.failures.size() - 1)];
  container.traffic.errors += status != Status::kFlushed;
  NoteNews(container);
}

void TrafficCounters::NoteNews(Container& container) {
  if (!std::exchange(container.traffic_is_news, true)) news_.push_back(container.id);
}

// The last report of a connection can come after this end's QP has gone.
Container* TrafficCounters::FindReceiver(NodeId from, const peer::Connection& connection) {
  if (const QueuePair* qp = registry_.FindConnected(from, connection))
    return qp->context->container;
  const Tenant* tenant = registry_.FindTenant(connection.tenant);
  if (tenant == nullptr ||
      runtime_.host().Locate(connection.tenant, connection.from.address) != from)
    return nullptr;
  Container* only = nullptr;
  for (Container* container : tenant->containers) {
    if (container->addresses.Has(connection.to.address) &&
        std::exchange(only, container) != nullptr)
      return nullptr;
  }
  return only;
}

void TrafficCounters::ListForReport(QueuePair& qp) {
  qp.unreported.listed = true;
  unreported_.push_back(qp.flow);
  if (!timer_.is_set()) timer_.Set(runtime_.now() + kReportInterval);
}

void TrafficCounters::CountReceive(const Context& context, uint64_t bytes) {
  const Traffic received{.peer_requests = 1, .received_bytes = bytes};
  context.container->traffic += received;
  CountOnRail(*context.container, *context.rail, received);
}

void TrafficCounters::Report(QueuePair& qp, const peer::Connection& connection) {
  const Unreported unreported = std::exchange(qp.unreported, {.listed = qp.unreported.listed});
  if (unreported.requests == 0 && unreported.bytes == 0) return;
  qp.reported_bytes += unreported.bytes;
  CountOnRail(*qp.context->container, *qp.context->rail,
              {.requests = unreported.requests,
               .bytes = unreported.bytes,
               .fetched_bytes = unreported.fetched_bytes});
  if (!qp.link.peer_node) return;
  runtime_.Send(*qp.link.peer_node,
                peer::TrafficReport{connection, unreported.requests,
                                    unreported.bytes - unreported.fetched_bytes,
                                    unreported.fetched_bytes, qp.link.peer_rail});
}

void TrafficCounters::ReportSome() {
  if (round_.empty()) round_.swap(unreported_);
  for (size_t i = 0; i < kReportsPerPoll && !round_.empty(); ++i) {
    if (QueuePair* qp = registry_.QpOf(round_.back())) {
      Report(*qp, ConnectionOf(*qp));
      qp->unreported.listed = false;
    }
    round_.pop_back();
    ++reports_in_round_;
  }
  if (!round_.empty()) return timer_.Set(runtime_.now());
  const int64_t told = std::exchange(reports_in_round_, 0);
  const Duration interval =
      std::clamp(kIntervalPerQp * told, kReportInterval, kLongestReportInterval);
  const bool rests = unreported_.empty() && interval == kReportInterval;
  if (!rests) timer_.Set(runtime_.now() + interval);
}

void TrafficCounters::OnMessage(NodeId from, const peer::TrafficReport& message) {
  Container* container = FindReceiver(from, message.connection);
  if (container == nullptr) return;
  const Traffic asked{.peer_requests = message.requests,
                      .received_bytes = message.sent_bytes,
                      .served_bytes = message.fetched_bytes};
  container->traffic += asked;
  const std::span<Rail> rails = runtime_.rails();
  CountOnRail(*container, rails[Raw(message.rail) % rails.size()], asked);
}

std::vector<ContainerId> TrafficCounters::TakeNews() {
  for (const ContainerId id : news_) {
    if (Container* container = registry_.FindContainer(id)) container->traffic_is_news = false;
  }
  return std::exchange(news_, {});
}

}  // namespace freeflow
