// From a send ring to the NIC. The scheduler gives a QP a turn, in which it posts one batch.
#pragma once

#include <optional>
#include <vector>

#include "core/accounting/tenant_rates.h"
#include "core/accounting/traffic_counters.h"
#include "core/datapath/cap_pacer.h"
#include "core/datapath/completion_writer.h"
#include "core/datapath/datagram_path.h"
#include "core/datapath/doorbells.h"
#include "core/datapath/line_gates.h"
#include "core/datapath/send_batch.h"
#include "core/datapath/send_poller.h"
#include "core/datapath/send_window.h"
#include "core/device/connection_control.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"
#include "core/shares/aggregates.h"

namespace freeflow {

struct RunOfTurns {
  const abi::DoorbellPage* last_sender;  // of the last context that sent, or null
  Work sent;
};

class SendPath {
 public:
  SendPath(Runtime& runtime, Registry& registry, TrafficCounters& traffic, TenantRates& rates,
           SendPoller& poller, Doorbells& doorbells, CompletionWriter& completions,
           DatagramPath& datagrams, ConnectionControl& control, RkeyCache& rkeys,
           shares::Aggregates& aggregates, CapPacer& caps);

  // Gives a bounded number of turns, in the order that the scheduler picks.
  RunOfTurns RunTurns();
  Time NextTurnAt() const;

  // The NIC has finished the QP's sends before ring index `end`.
  void OnSendsDone(QueuePair& qp, uint32_t end);
  // Call it after each poll of the NICs, which may take datagrams again.
  void OnNicPolled() {
    if (!awaiting_datagram_room_.empty()) ReviewDatagramRoom();
  }

  // The time that the QP's sends have waited for the peer does not count.
  void StopWaiting(QueuePair& qp);
  // Forgets what the QP has at the NIC and what it waits for.
  void AbandonSends(QueuePair& qp);

 private:
  void SetTimer(QueuePair& qp, Time at);
  void WaitForPeer(QueuePair& qp);
  void PostBatch(QueuePair& qp, SendQueue::Batch batch, uint32_t count);
  void ForgetFirstBatch(QueuePair& qp);
  void CountOnAggregate(const QueuePair& qp, Aggregate& aggregate, uint64_t bytes);
  bool CanPostChunk(const QueuePair& qp) const;
  void AwaitWindow(QueuePair& qp);
  bool CanBindUnconnected(const QueuePair& qp) const;
  bool CanPost(const QueuePair& qp) const;
  Work SendChunk(QueuePair& qp, uint64_t chunk_bytes);
  Work SendConnected(QueuePair& qp, Work allowance);
  uint32_t FlushSome(QueuePair& qp, const Work& allowance);
  void DropSends(QueuePair& qp);
  void Block(QueuePair& qp);
  Work TakeTurn(QueuePair& qp, const Work& allowance);
  void LearnFromTimedTurn();
  void ReviewDatagramRoom();
  void OnTimer(QueuePair& qp);

  Runtime& runtime_;
  Registry& registry_;
  TrafficCounters& traffic_;
  TenantRates& rates_;
  SendPoller& poller_;
  Doorbells& doorbells_;
  CompletionWriter& completions_;
  DatagramPath& datagrams_;
  ConnectionControl& control_;
  shares::Aggregates& aggregates_;
  CapPacer& caps_;
  // A poll's only turn, if that was a large one on a NIC with no line.
  struct TimedTurn {
    FlowId flow;
    uint64_t bytes;
    Time began;
  };

  bool IsUrgent() const { return runtime_.now() < urgent_until_; }

  SendWindow window_{runtime_};
  const bool has_gates_ = !runtime_.nic_copies() && !window_.is_unbounded();
  LineGates gates_{runtime_, registry_, poller_};
  // Until then, turns are short, since something of high priority has sent.
  Time urgent_until_ = Time::min();
  std::optional<TimedTurn> timed_turn_;
  float usual_ns_per_byte_ = CopyPrice::kFirstGuess;
  std::vector<FlowId> awaiting_datagram_room_;
  Deadlines<FlowId> timers_{runtime_.timers(),
                            [this](FlowId flow) { OnTimer(*registry_.QpOf(flow)); }};
  Deadlines<FlowId> window_timers_{runtime_.timers(), [this](FlowId flow) {
                                     QueuePair& qp = *registry_.QpOf(flow);
                                     qp.send.window_timer = kNever;
                                     poller_.Unblock(qp);
                                   }};
  SendBatch batch_;
};

}  // namespace freeflow
