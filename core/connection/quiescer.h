// Brings a connection to rest so that one end can move, and joins it again afterwards.
//
// Both ends stop taking sends. An end has settled when it knows of each send whether it has taken
// effect. When both have, each resets its physical QP, and they agree on new ends as in
// connections.h. A pause runs to that end even if its migration is aborted.
//
// Mostly an end settles because the NIC has completed all. But a message can wait for a receive for
// ever. Then the peer promises to take no more, and says how many it has taken. Once the first
// message beyond those leads the queue, nothing from there on can have happened, and all of it is
// taken back to be sent again. So no atomic or READ is ever in doubt.
//
// Each message states its sender's whole stage, so a lost one is simply said again.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/datapath/completion_writer.h"
#include "core/datapath/receive_path.h"
#include "core/datapath/send_path.h"
#include "core/datapath/send_poller.h"
#include "core/device/connection_control.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class Quiescer {
 public:
  Quiescer(Runtime& runtime, Registry& registry, SendPoller& poller, ReceivePath& receives,
           CompletionWriter& completions, SendPath& sends, ConnectionControl& control,
           std::function<void()> wake_migrations);

  // The QP's context has just become held for a migration, or is so no longer.
  void HoldQp(QueuePair& qp);
  void ReleaseQp(QueuePair& qp);
  // Of a held QP: the NIC can do nothing more for it.
  static bool IsAtRest(const QueuePair& qp);
  // Fails a held QP that is not at rest, so that it soon will be.
  void WriteOff(QueuePair& qp);
  bool HasPauses() const { return !paused_.empty(); }
  // Whether a connection of one of these containers has yet to find its peer again.
  bool IsRelinking(std::span<const ContainerId> ids) const;
  void OnMessage(NodeId from, const peer::Pause& message);

  // The rest is for Connections.
  void AdvancePause(QueuePair& qp);
  void TellPause(QueuePair& qp, bool wants_answer);
  void OnPeerEndGone(QueuePair& qp);
  // The virtual QP has left its peer.
  static void CancelPause(QueuePair& qp);
  // The physical QP has left its connection.
  void Thaw(QueuePair& qp);
  // No QP here can take the offer. Tells the sender whether to wait, if that is known.
  void AnswerInVain(NodeId from, const peer::Handshake& offer);

 private:
  void ExtendTimeout(QueuePair& qp);
  void WatchClosely();
  void BeginPause(QueuePair& qp);
  bool TakeBackSends(QueuePair& qp);
  void BeginReset(QueuePair& qp);
  bool ComeToRest(QueuePair& qp);
  void AnswerFor(NodeId to, const peer::Connection& theirs, uint64_t their_nonce,
                 peer::Pause::Stage stage);
  bool HasGone(const peer::Connection& connection) const;
  void AwaitPeer(QueuePair& qp);
  bool ReviewPause(QueuePair& qp);
  void ReviewPauses();

  Runtime& runtime_;
  Registry& registry_;
  SendPoller& poller_;
  ReceivePath& receives_;
  CompletionWriter& completions_;
  SendPath& sends_;
  ConnectionControl& control_;
  std::function<void()> wake_migrations_;  // a held QP has come to rest
  std::vector<FlowId> paused_;
  Time last_pause_{};
  Timer review_{runtime_.timers(), [this] { ReviewPauses(); }};
};

}  // namespace freeflow
