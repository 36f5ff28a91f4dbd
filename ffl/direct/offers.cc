#include "ffl/direct/offers.h"

namespace freeflow::ffl::direct {

Offers::Offers(ReceiveRing routed, abi::OfferRing& shared, uint32_t place, uint32_t sges,
               PdHandle pd)
    : routed_(routed),
      shared_(shared),
      place_(place),
      sges_(sges),
      slots_(shared.SlotsFor(routed.writer.slots().capacity, sges)) {
  shared.capacity = slots_.capacity;
  shared.sges = sges;
  shared.pd = pd;
  routed.header.offers = place;
}

// An imported receive counts until it is retired, so the router's ring always has room for the
// rest.
bool Offers::FindRoom() {
  known_retired_ = routed_.header.receives_retired.load(std::memory_order_acquire);
  const uint32_t direct = CountDirectClaims();
  known_direct_.store(direct, std::memory_order_relaxed);
  return produced_ - direct - known_retired_ < slots_.capacity;
}

void Offers::Close() {
  if (!std::exchange(is_open_, false)) return;
  // Each failure is another's claim.
  for (uint32_t i = 0; i < slots_.capacity && shared_.claims.load().claimed != produced_; ++i)
    abi::ImportOffer(shared_, routed_.writer.slots(), sges_);
  routed_.header.offers = 0;
  routed_.writer.GoOnFrom(shared_.claims.load().imported);
}

void Offers::FinishImport() {
  const auto [claimed, imported] = shared_.claims.load();
  const abi::Slots& ring = routed_.writer.slots();
  abi::OfferCopy copy;
  if (is_open_ && imported != routed_.header.receives_retired &&
      ring.At<abi::ReceiveWqe>(imported - 1).sequence != imported &&
      copy.Read(slots_, claimed - 1, sges_))
    copy.WriteTo(ring, imported - 1);
}

uint32_t Offers::Discard() {
  if (!is_open_) return 0;
  const auto [claimed, imported] = shared_.claims.load();
  shared_.claims = {produced_, imported};
  return produced_ - claimed;
}

}  // namespace freeflow::ffl::direct
