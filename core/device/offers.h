// The router's part in a direct context's receives, which it shares with the peers' libraries
// (core/abi/direct.h). For any other context, all of this does nothing.
#pragma once

#include "core/abi/direct.h"
#include "core/device/context.h"

namespace freeflow {

inline abi::Inlet* FindInlet(const QueuePair& qp) {
  std::byte* exported = qp.context->exported.data;
  return exported == nullptr ? nullptr : abi::AtPlace<abi::Inlet>(exported, qp.header->inlet);
}

inline abi::OfferRing* FindOffers(const ReceiveQueue& receive) {
  std::byte* exported = receive.keys.context->exported.data;
  if (exported == nullptr) return nullptr;
  return abi::AtPlace<abi::OfferRing>(
      exported, receive.header->offers,
      abi::OfferRing::SlotBytes(receive.ring.capacity(), receive.sges));
}

// Whether the ring has a receive to take. It imports an offer if it must, so call it only if that
// receive will be used at once: a peer's library would go past it.
inline bool ProvideReceive(ReceiveQueue& receive) {
  if (receive.ring.HasNext()) return true;
  abi::OfferRing* offers = FindOffers(receive);
  return offers != nullptr && abi::ImportOffer(*offers, receive.ring.slots(), receive.sges) &&
         receive.ring.HasNext();
}

// The same without taking anything.
inline bool HasReceiveOnOffer(const ReceiveQueue& receive) {
  abi::OfferRing* offers = FindOffers(receive);
  if (offers == nullptr) return receive.ring.HasNext();
  return receive.ring.HasNext() ||
         abi::OfferCopy().Read(offers->SlotsFor(receive.ring.capacity(), receive.sges),
                               offers->claims.load().claimed, 0);
}

// The peer's library sends no message while a routed one is under way, so that they stay in order.
inline void ShowGrant(const QueuePair& qp, abi::Inlet& inlet) {
  const bool holds_receive =
      qp.link.awaits_receive ||
      (qp.srq == nullptr && (qp.receive.ring.in_flight() != 0 || qp.receive.ring.HasNext()));
  const uint64_t grant = qp.link.direct_grant;
  inlet.grant = grant == 0 || holds_receive ? grant : grant | abi::kTakesMessages;
}

inline void SetAwaitsReceive(QueuePair& qp, bool awaits) {
  abi::Inlet* inlet = FindInlet(qp);
  if (inlet == nullptr) return;
  qp.link.awaits_receive = awaits;
  ShowGrant(qp, *inlet);
}

}  // namespace freeflow
