// Keeps a physical QP in step with its virtual QP, and agrees with the peer's node on both ends.
//
// A QP that reaches ReadyToReceive offers its physical end to the node of the peer that it names.
// That node answers only if its QP names this one in turn, in the same tenant, so a guessed QP
// number reaches nothing. Each side then connects its physical QP and says so. Sends wait for that.
#pragma once

#include <optional>

#include "core/accounting/firewall.h"
#include "core/accounting/traffic_counters.h"
#include "core/connection/quiescer.h"
#include "core/datapath/completion_writer.h"
#include "core/datapath/receive_path.h"
#include "core/datapath/rkey_cache.h"
#include "core/datapath/send_path.h"
#include "core/datapath/send_poller.h"
#include "core/device/events.h"
#include "core/device/registry.h"
#include "core/direct/direct_links.h"
#include "core/direct/lent_links.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class Connections {
 public:
  Connections(Runtime& runtime, Registry& registry, Events& events, Firewall& firewall,
              TrafficCounters& traffic, SendPoller& poller, ReceivePath& receives, RkeyCache& rkeys,
              CompletionWriter& completions, SendPath& sends, Quiescer& quiescer,
              shares::Aggregates& aggregates, DirectLinks& direct, LentLinks& lent);

  // Takes the physical QP one step towards what the virtual one needs, and goes on as the NIC
  // answers. When no step is left that this node can take alone, it calls Pairing::on_settled.
  void Reconcile(QueuePair& qp);
  // Moves the QP to Error, with `event` if no completion tells the program.
  void FailQp(QueuePair& qp, std::optional<AsyncEvent> event);
  // Tells the peers of the tenant's QPs of new ingress limits, or of a new data path.
  void TellGrants(const Tenant& tenant);
  // As nic::Listener::OnQpFailed().
  void OnPhysicalFailure(QueuePair& qp, AsyncEvent cause);
  // A request about the QP's physical counterpart. For a UD QP it succeeds by itself, in a later
  // poll, once none of its receives is being filled.
  void AskNicAbout(const QueuePair& qp, const nic::ControlRequest& request, NicContinuation then);

  // The virtual QP has just been given a peer.
  void StartLink(QueuePair& qp);
  // Looks for the peer's node, and offers it this end.
  void OfferLink(QueuePair& qp);
  // The virtual QP has left `connection`.
  void DropLink(QueuePair& qp, const peer::Connection& connection);

  // Moves both ends of each of the tenant's connections that may not go on to Error.
  void EnforceRules(const Tenant& tenant);
  // See Shard::SetReachable() and Shard::OnDirectoryChanged().
  void OnContactChanged(NodeId node, bool reachable);
  void OnDirectoryChanged();

  void OnMessage(NodeId from, const peer::Handshake& message);
  void OnMessage(NodeId from, const peer::Unlink& message);

 private:
  nic::QpSettings SettingsFor(const QueuePair& qp, QpState state,
                              const std::optional<peer::End>& peer) const;
  std::optional<QpState> NextPhysicalState(const QueuePair& qp) const;
  bool AwaitsProfiles(const QueuePair& qp) const;
  void TellEnd(const QueuePair& qp, bool wants_answer);
  void OnPhysicalTransition(QueuePair& qp, QpState from);
  void ModifyPhysical(QueuePair& qp, QpState to);
  bool AwaitsBorrower(QueuePair& qp, std::optional<QpState> next);
  bool WaitsOutPause(const QueuePair& qp) const;
  void FinishDraining(QueuePair& qp);

  Runtime& runtime_;
  Registry& registry_;
  Events& events_;
  Firewall& firewall_;
  TrafficCounters& traffic_;
  SendPoller& poller_;
  ReceivePath& receives_;
  RkeyCache& rkeys_;
  CompletionWriter& completions_;
  SendPath& sends_;
  Quiescer& quiescer_;
  shares::Aggregates& aggregates_;
  DirectLinks& direct_;
  LentLinks& lent_;
};

}  // namespace freeflow
