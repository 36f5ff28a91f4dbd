// From a send ring to the NIC. The scheduler gives a QP a turn, in which it posts one batch.
#pragma once

#include <optional>
#include <vector>

#include "core/accounting/tenant_rates.h"
#include "core/accounting/traffic_counters.h"
#include "core/datapath/bypass.h"
#include "core/datapath/cap_pacer.h"
#include "core/datapath/completion_writer.h"
#include "core/datapath/datagram_path.h"
#include "core/datapath/doorbells.h"
#include "core/datapath/posted_batches.h"
#include "core/datapath/send_batch.h"
#include "core/datapath/send_poller.h"
#include "core/datapath/windows.h"
#include "core/device/connection_control.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"
#include "core/shares/aggregates.h"

namespace freeflow {

struct RunOfTurns {
  const abi::DoorbellPage* last_sender = nullptr;  // of the last context that sent, or null
  Work sent;
};

class SendPath {
 public:
  SendPath(Runtime& runtime, Registry& registry, TrafficCounters& traffic, TenantRates& rates,
           SendPoller& poller, Doorbells& doorbells, CompletionWriter& completions,
           DatagramPath& datagrams, ConnectionControl& control, RkeyCache& rkeys,
           shares::Aggregates& aggregates, CapPacer& caps);

  // Finds new sends and receives. Then gives a bounded number of turns, in the order that the
  // scheduler picks. What was sent is added to `run`.
  [[gnu::always_inline]] void Poll(RunOfTurns& run) {
    // Receives that a program has posted before a send go to the NIC before it.
    QueuePair* lone = poller_.ScanWatched();
    doorbells_.FindWork();
    if (timed_turn_) LearnFromTimedTurn();
    if (lone != nullptr) SendLone(*lone, run);
    if (poller_.HasReady()) RunTurns(run);
  }
  Time NextTurnAt() const { return poller_.HasReady() ? NextTurnOfReady() : kNever; }

  // The NIC has finished the QP's sends before ring index `end`.
  [[gnu::always_inline]] void OnSendsDone(QueuePair& qp, uint32_t end) {
    SendQueue& send = qp.send;
    if (send.window_change && send.window_change->index + 1 == end) FinishWindowChange(qp);
    if (send.batch_count == 0) return;
    if (const SendQueue::Batch& first = send.batches[send.first_batch]; first.end != end) {
      // Messages that have joined a batch free their places in a full queue long before its end.
      if (first.bytes > SendWindow::kFullTurnBytes) poller_.Unblock(qp);
      return;
    }
    posted_.ForgetFirst(qp);
    poller_.Unblock(qp);
    // Draining, and connecting to a peer's new end, both wait for an empty queue.
    if (!send.open && send.batch_count == 0) control_.Reconcile(qp);
  }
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
  void PostBatch(QueuePair& qp, const SendQueue::Batch& batch, uint32_t messages);
  bool CanPostChunk(const QueuePair& qp) const;
  void AwaitWindow(QueuePair& qp);
  bool CanBindUnconnected(const QueuePair& qp) const;
  bool CanPost(const QueuePair& qp) const;
  Work SendChunk(QueuePair& qp, uint64_t chunk_bytes);
  Work SendConnected(QueuePair& qp, Work allowance);
  uint32_t FlushSome(QueuePair& qp, const Work& allowance);
  void DropSends(QueuePair& qp);
  void Block(QueuePair& qp);
  void RuleOnReferral(QueuePair& qp);
  Work TakeTurn(QueuePair& qp, const Work& allowance);
  void LearnFromTimedTurn();
  [[gnu::always_inline]] void SendLone(QueuePair& qp, RunOfTurns& run) {
    const Work work = poller_.HasReady() ? Work{} : bypass_.Send(qp);
    if (work.requests == 0) return poller_.AskForTurn(qp);
    run = {qp.context->page, work};
    runtime_.NoteWork();
    doorbells_.NoteActivity(*qp.context);
  }
  void RunTurns(RunOfTurns& run);
  Time NextTurnOfReady() const;
  void ReviewDatagramRoom();
  void OnTimer(QueuePair& qp);

  Runtime& runtime_;
  Registry& registry_;
  TenantRates& rates_;
  SendPoller& poller_;
  Doorbells& doorbells_;
  CompletionWriter& completions_;
  DatagramPath& datagrams_;
  ConnectionControl& control_;
  RkeyCache& rkeys_;
  CapPacer& caps_;
  // A poll's only turn, if that was a large one on a NIC with no line.
  struct TimedTurn {
    FlowId flow;
    uint64_t bytes;
    Time began;
  };

  PostedBatches posted_;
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
  Bypass bypass_{runtime_, batch_, posted_};
};

}  // namespace freeflow
