#include "ffr/peers/share_frames.h"

#include <algorithm>

#include "ffo/base/names/address_text.h"

namespace freeflow::router {
namespace {

peer::Venue VenueOf(bool in_fabric) {
  return in_fabric ? peer::Venue::kFabric : peer::Venue::kReceiver;
}

Hindrance HindranceOf(uint32_t number) {
  return static_cast<Hindrance>(std::min<uint32_t>(number, kHindranceNames.size() - 1));
}

}  // namespace

void PutShare(const IngressLimit& from, wire::IngressLimit& to) {
  to.set_container(Raw(from.container));
  to.set_container_bits(from.container_bits);
  to.set_tenant_bits(from.tenant_bits);
}

IngressLimit GetShare(const wire::IngressLimit& from) {
  return {ContainerId{from.container()}, from.container_bits(), from.tenant_bits()};
}

void PutShare(const peer::Claim& from, wire::Claim& to) {
  to.set_in_fabric(from.venue == peer::Venue::kFabric);
  to.set_aggregate(from.aggregate);
  to.set_tenant(Raw(from.tenant));
  to.set_address(ffo::BytesOf(from.address));
  to.set_container(Raw(from.container));
  to.set_source(Raw(from.source));
  to.set_rail(Raw(from.rail));
  to.set_weight(from.weight);
  to.set_guaranteed_bits(from.guaranteed_bits);
  to.set_container_weight(from.container_weight);
  to.set_container_guaranteed_bits(from.container_guaranteed_bits);
  if (from.ingress.limits()) PutShare(from.ingress, *to.mutable_ingress());
  to.set_bits(from.bits);
  to.set_period_us(from.period / std::chrono::microseconds(1));
  to.set_is_bursty(from.is_bursty);
  if (from.hindrance) to.set_hindrance(Raw(*from.hindrance));
  to.set_ends(from.ends);
}

peer::Claim GetShare(const wire::Claim& from) {
  return {VenueOf(from.in_fabric()),
          from.aggregate(),
          TenantId{from.tenant()},
          ffo::GidOf(from.address()),
          ContainerId{from.container()},
          NodeId{from.source()},
          RailId{from.rail()},
          from.weight(),
          from.guaranteed_bits(),
          from.container_weight(),
          from.container_guaranteed_bits(),
          GetShare(from.ingress()),
          from.bits(),
          std::chrono::microseconds(from.period_us()),
          from.is_bursty(),
          from.has_hindrance() ? std::optional(HindranceOf(from.hindrance())) : std::nullopt,
          from.ends()};
}

void PutShare(const peer::Allowance& from, wire::Allowance& to) {
  to.set_in_fabric(from.venue == peer::Venue::kFabric);
  to.set_aggregate(from.aggregate);
  to.set_tenant(Raw(from.tenant));
  to.set_address(ffo::BytesOf(from.address));
  to.set_bits(from.bits);
  to.set_cause(Raw(from.cause));
  to.set_interval_us(from.interval / std::chrono::microseconds(1));
  to.set_has_rivals(from.has_rivals);
  to.set_is_bottleneck(from.is_bottleneck);
}

peer::Allowance GetShare(const wire::Allowance& from) {
  return {VenueOf(from.in_fabric()),
          from.aggregate(),
          TenantId{from.tenant()},
          ffo::GidOf(from.address()),
          from.bits(),
          HindranceOf(from.cause()),
          std::chrono::microseconds(from.interval_us()),
          from.has_rivals(),
          from.is_bottleneck()};
}

}  // namespace freeflow::router
