// Counts what containers send and receive.
//
// A NIC does not say what a peer has written or read. So the sender's node tells the receiver's,
// about ten times a second.
#pragma once

#include <vector>

#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class TrafficCounters {
 public:
  TrafficCounters(Runtime& runtime, Registry& registry);

  // `fetched_bytes` are those of the work that READs bring here.
  void CountSends(QueuePair& qp, const Work& work, uint64_t fetched_bytes) {
    Traffic& traffic = qp.context->container->traffic;
    traffic.requests += work.requests;
    traffic.bytes += work.bytes;
    traffic.fetched_bytes += fetched_bytes;
    if (!qp.unreported.listed) ListForReport(qp);
    qp.unreported.requests += work.requests;
    qp.unreported.bytes += work.bytes;
    qp.unreported.fetched_bytes += fetched_bytes;
  }
  // For a datagram, or a message from outside FreeFlow, which no node reports.
  void CountReceive(const Context& context, uint64_t bytes);
  void CountFailure(Container& container, Status status);

  // Reports to the peer now, since the QP is leaving `connection`.
  void Report(QueuePair& qp, const peer::Connection& connection);
  void OnMessage(NodeId from, const peer::TrafficReport& message);

  // The containers whose counters have changed since the last call. Some may have gone.
  bool HasNews() const { return !news_.empty(); }
  std::vector<ContainerId> TakeNews();

 private:
  void NoteNews(Container& container);
  void CountOnRail(Container& container, Rail& rail, const Traffic& traffic);
  Container* FindReceiver(NodeId from, const peer::Connection& connection);
  void ListForReport(QueuePair& qp);
  void ReportSome();

  Runtime& runtime_;
  Registry& registry_;
  std::vector<FlowId> unreported_;
  std::vector<FlowId> round_;  // the QPs that are left to report on in this round
  int64_t reports_in_round_ = 0;
  std::vector<ContainerId> news_;
  Timer timer_{runtime_.timers(), [this] { ReportSome(); }};
};

}  // namespace freeflow
