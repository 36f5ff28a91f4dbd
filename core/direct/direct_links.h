// Lets the libraries at the two ends of a connection carry its requests themselves
// (core/abi/direct.h). The routed connection stays, and takes whatever a library leaves to it.
#pragma once

#include "core/accounting/firewall.h"
#include "core/device/context.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class DirectLinks {
 public:
  DirectLinks(Runtime& runtime, Firewall& firewall) : runtime_(runtime), firewall_(firewall) {}

  // What a new context is offered.
  abi::DirectPath PathFor(const Context& context) const;
  static void LetBorrow(Context& context);
  // `name` is not 0.
  Verdict SetExport(Context& context, SharedMemory memory, uint64_t name) const;
  // The context is about to be freed, or has left.
  static void Withdraw(Context& context);

  // For a handshake. With the export's name in it, the peer counts as having the context's memory.
  peer::DirectEnd OfferEnd(const QueuePair& qp) const;
  // Tells both libraries what the QP's state allows now.
  void Review(QueuePair& qp) const {
    if (qp.context->exported.data != nullptr) ShowRoute(qp);
  }
  // The name of the export that the QP's library may have, or 0.
  uint64_t PeerExportOf(const QueuePair& qp) const;
  Datapath DatapathOf(const QueuePair& qp) const;

  // Whether a peer that may no longer do so can still reach the container's memory, or the
  // container still has lent queues that the policy has withdrawn.
  bool NeedsReclaim(const Container& container) const;

  static SelfReported CountOf(const QueuePair& qp);
  static SelfReported CountOf(const Container& container);

 private:
  // Why this end cannot go direct, or kDirect.
  Datapath CheckOwnEnd(const QueuePair& qp) const;
  void ShowRoute(QueuePair& qp) const;
  bool NeedsReclaim(const Context& context) const;

  Runtime& runtime_;
  Firewall& firewall_;
};

}  // namespace freeflow
