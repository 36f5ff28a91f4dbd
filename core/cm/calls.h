// RDMA-CM's handshake, between the caller's node and the callee's:
//
//   caller   kCalling ── request →  kCalled     callee
//            kAnswered ← accept ──  kAccepted
//            kConnected ─ ready →   kConnected
//
// Either side can end the call at any stage. Nodes lose messages only while they are out of touch,
// so each repeats its last one when they meet again, and answers an unknown call with its end.
// A host that runs no FreeFlow takes part as the node kOutside, for which the NIC speaks.
#pragma once

#include <deque>
#include <map>

#include "core/accounting/firewall.h"
#include "core/cm/events.h"
#include "core/cm/id_timers.h"
#include "core/cm/ports.h"
#include "core/device/connection_control.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class CmCalls {
 public:
  CmCalls(Runtime& runtime, Registry& registry, Firewall& firewall, CmEvents& cm_events,
          CmPorts& ports, ConnectionControl& control);

  // The ID is kRouted, kCalled and kAnswered for these three, and has its offer.
  void Call(CmId& id);
  void Accept(CmId& id);
  void Establish(CmId& id);

  // Ends the ID's call and tells the peer. Only the status, cause and offer of `end` count.
  void HangUp(CmId& id, cm::Message end);
  // The same, and tells its own program too.
  void BreakOff(CmId& id, const cm::Message& end);
  // The program asks for that. The call may be over already.
  void Disconnect(CmId& id);

  // For a migration. The first closes the ID and tells nobody. The second takes up the call of a
  // restored one, which then asks its peer to repeat itself until it has.
  void SuspendCall(CmId& id);
  void ResumeCall(CmId& id);
  // The ID's one timer, for a timeout, a retry or the end of timewait. kNever cancels it.
  void SetCmTimer(CmId& id, Time due) { timers_.Set(id, due); }

  // Ends the tenant's calls that may not go on.
  void EnforceRules(const Tenant& tenant);

  void OnMessage(NodeId from, const cm::Message& message);
  void OnCmContactChanged(NodeId node, bool reachable);

 private:
  void Send(NodeId to, const cm::Message& message);
  void Tell(const CmId& id, cm::Message message);
  void Answer(NodeId to, const cm::Message& question, cm::Message answer);
  void TellStage(const CmId& id, bool wants_answer = false);
  void FollowPeer(CmId& id);
  void WaitFor(CmId& id, Duration timeout);
  void Enter(CmId& id, NodeId node, uint64_t call);
  void Close(CmId& id);
  void RememberEnd(const CmId& id, const cm::Message& end);
  void ReportEnd(CmId& id, CmId::Stage was, const cm::Message& end);
  cm::Cause CheckCall(const CmId& id, bool outside) const;
  bool RevealQp(CmId& id);
  Container* Redirect(cm::Message& request);
  void NotifyListener(CmId& listener, CmId& callee, const cm::Message& request);
  void OnRequest(NodeId from, cm::Message request);
  void AnswerForNoCall(NodeId from, const cm::Message& question);
  bool MayHaveComeEarly(const CmId& id, const cm::Message& end) const;
  void OnAccepted(CmId& id, const cm::Message& message);
  void OnTimer(CmId& id);
  void AskPeersOfMigratedCalls();

  Runtime& runtime_;
  Registry& registry_;
  Firewall& firewall_;
  CmEvents& cm_events_;
  CmPorts& ports_;
  ConnectionControl& control_;
  struct ByCall {
    bool operator()(const CmId* one, const CmId* other) const {
      return one->CallKey() < other->CallKey();
    }
  };

  // How this end has ended a call, for a peer that missed it while it migrated.
  struct EndedCall {
    bool was_established;
    cm::Message end;
  };

  std::map<CmCallKey, CmId*> calls_;
  std::map<CmCallKey, EndedCall> ended_;
  std::deque<CmCallKey> ended_order_;  // oldest first
  // IDs that have migrated and not heard from their peers since, with when they give up asking.
  std::map<CmId*, Time, ByCall> unanswered_;
  CmIdTimers timers_{runtime_, registry_, [this](CmId& id) { OnTimer(id); }};
  Timer asking_{runtime_.timers(), [this] { AskPeersOfMigratedCalls(); }};
};

}  // namespace freeflow
