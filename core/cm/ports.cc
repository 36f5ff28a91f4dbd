#include "core/cm/ports.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/types/find.h"

namespace freeflow {
namespace {

using Stage = CmId::Stage;

// Linux's default ip_local_port_range. One container can fill at most 58% of it.
constexpr uint16_t kFirstFreePort = 32768;
constexpr uint16_t kFreePorts = 28232;
constexpr int kTriesForAFreePort = 64;
constexpr size_t kMaxIdsOnOnePort = 256;

bool ShareAnAddress(const Container& one, const Container& other) {
  const Addresses& own = one.addresses;
  return (own.ipv4 && other.addresses.Has(*own.ipv4)) ||
         (own.ipv6 && other.addresses.Has(*own.ipv6));
}

// Whether an ID that is bound to `bound` takes calls for `address`.
bool Covers(const CmId& id, const Gid& bound, const Gid& address) {
  if (!cm::IsWildcard(bound)) return bound == address;
  return bound.IsIpv4() == address.IsIpv4() || (!bound.IsIpv4() && !id.one_family);
}

bool Overlap(const CmId& id, const Gid& address, const CmId& other) {
  const Gid& others = other.view.source.address;
  return &id != &other && ShareAnAddress(*id.context->container, *other.context->container) &&
         (Covers(id, address, others) || Covers(other, others, address));
}

}  // namespace

CmPorts::CmPorts(Runtime& runtime) : runtime_(runtime) {}

auto CmPorts::Holders(TenantId tenant, cm::PortSpace space, uint16_t port) const {
  const auto [first, last] = holders_.equal_range({tenant, space, port});
  return std::ranges::subrange(first, last) | std::views::values;
}

auto CmPorts::Holders(const CmId& beside, uint16_t port) const {
  return Holders(beside.context->container->tenant->id, beside.space, port);
}

// The errors are those of the kernel's cma_check_port().
Verdict CmPorts::CheckFree(const CmId& id, const cm::Endpoint& source, bool may_share) const {
  size_t sharers = 0;
  for (const CmId* other : Holders(id, source.port)) {
    if (!Overlap(id, source.address, *other)) continue;
    if (may_share && other->reuses_address && other->stage != Stage::kListening &&
        ++sharers < kMaxIdsOnOnePort)
      continue;
    const bool wildcard =
        cm::IsWildcard(source.address) || cm::IsWildcard(other->view.source.address);
    return Refusal{wildcard ? EADDRNOTAVAIL : EADDRINUSE,
                   "that port is in use at this address; pick another"};
  }
  return {};
}

std::optional<uint16_t> CmPorts::FindFreePort(const CmId& id, const Gid& address) {
  for (int i = 0; i < kTriesForAFreePort; ++i) {
    const auto port = static_cast<uint16_t>(kFirstFreePort + runtime_.host().Random() % kFreePorts);
    if (CheckFree(id, {address, port}, /*may_share=*/false)) return port;
  }
  return std::nullopt;
}

bool CmPorts::ListensOn(const Container& container, uint16_t port) const {
  return std::ranges::any_of(
      Holders(container.tenant->id, cm::PortSpace::kTcp, port), [&](const CmId* id) {
        return id->stage == Stage::kListening && id->context->container == &container;
      });
}

Gid CmPorts::OwnAddressLike(const Container& container, const Gid& like) {
  const Addresses& own = container.addresses;
  return (like.IsIpv4() ? own.ipv4 : own.ipv6).value_or(own.Primary());
}

Verdict CmPorts::BindPort(CmId& id, const cm::Endpoint& source) {
  const Container& container = *id.context->container;
  const Gid& address = source.address;
  if (!cm::IsWildcard(address) && !cm::IsLoopback(address) && !container.addresses.Has(address)) {
    return Refusal{EADDRNOTAVAIL,
                   "the virtual NIC does not have that address; `freeflow status` shows its own"};
  }
  RETURN_IF_ERROR(CheckFree(id, source, id.reuses_address));  // nobody holds port 0
  const std::optional<uint16_t> port = source.port != 0 ? source.port : FindFreePort(id, address);
  if (!port) return Refusal{EADDRNOTAVAIL, "hardly any port is free; destroy some RDMA-CM IDs"};

  id.stage = Stage::kBound;
  id.holds_port = true;
  id.view.source = {address, *port};
  // As in the kernel, loopback names no device. libfabric takes that to mean "any address".
  id.view.on_device = container.addresses.Has(address);
  id.view.own_gid = OwnAddressLike(container, address);
  holders_.emplace(std::tuple(container.tenant->id, id.space, *port), &id);
  return {};
}

Verdict CmPorts::CheckAloneOnPort(const CmId& id) const {
  return CheckFree(id, id.view.source, /*may_share=*/false);
}

void CmPorts::ReleasePort(CmId& id) {
  if (!std::exchange(id.holds_port, false)) return;
  const auto [first, last] =
      holders_.equal_range({id.context->container->tenant->id, id.space, id.view.source.port});
  holders_.erase(
      std::find_if(first, last, [&](const auto& holder) { return holder.second == &id; }));
}

CmId* CmPorts::FindListener(const cm::Message& request, const Container* container) const {
  for (CmId* id : Holders(request.tenant, request.space, request.to.port)) {
    const Container& own = *id->context->container;
    const Gid& to = request.to.address;
    // A call by loopback names the address that the caller's container has, in `from`.
    if (id->stage == Stage::kListening && id->type == request.type && !id->context->closing &&
        (container == nullptr || container == &own) &&
        own.addresses.Has(request.by_loopback ? request.from.address : to) &&
        Covers(*id, id->view.source.address, to)) {
      return id;
    }
  }
  return nullptr;
}

bool CmPorts::ReviewPublishedPorts(Container& container, uint16_t port) {
  nic::Nic* gateway = runtime_.FindGateway();
  if (gateway == nullptr) return true;
  std::map<uint16_t, uint16_t> wanted;
  for (const OutsideAccess::Published& entry : container.grant.outside.published) {
    if (ListensOn(container, entry.port)) wanted[entry.host_port] = entry.port;
  }
  std::erase_if(published_, [&](const auto& entry) {
    if (entry.second != &container || wanted.erase(entry.first) != 0) return false;
    gateway->StopListening(entry.first);
    return true;
  });
  bool all = true;
  for (const auto& [host_port, own_port] : wanted) {
    if (!published_.contains(host_port) && gateway->Listen(host_port)) {
      published_[host_port] = &container;
    } else if (own_port == port) {
      all = false;
    }
  }
  return all;
}

void CmPorts::RestorePort(CmId& id) {
  holders_.emplace(std::tuple(id.context->container->tenant->id, id.space, id.view.source.port),
                   &id);
}

Container* CmPorts::FindPublisher(uint16_t host_port) {
  Container* const* found = Find(published_, host_port);
  return found == nullptr ? nullptr : *found;
}

}  // namespace freeflow
