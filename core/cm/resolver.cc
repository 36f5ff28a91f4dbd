#include "core/cm/resolver.h"

#include <cerrno>

#include "core/cm/ports.h"

namespace freeflow {

CmResolver::CmResolver(Runtime& runtime, Registry& registry, CmEvents& cm_events)
    : runtime_(runtime), registry_(registry), cm_events_(cm_events) {}

void CmResolver::Finish(CmId& id, int error, cm::Cause cause) {
  Cancel(id);
  id.stage = error == 0 ? CmId::Stage::kResolved : CmId::Stage::kBound;
  cm_events_.RaiseCmEvent(
      id, {.kind = error == 0 ? cm::Event::kAddressResolved : cm::Event::kAddressError,
           .cause = cause,
           .status = -error});
}

// Hosts that share a machine have loopback addresses as their own, and so do their containers.
bool CmResolver::MeansItself(const Container& container, const Gid& address) {
  return cm::IsLoopback(address) && !(cm::IsLoopback(container.addresses.Primary()) &&
                                      runtime_.host().Locate(container.tenant->id, address));
}

// False if it has to wait.
bool CmResolver::TryToResolve(CmId& id) {
  const Container& container = *id.context->container;
  abi::CmView& view = id.view;
  const Gid& to = view.destination.address;
  const Gid own = CmPorts::OwnAddressLike(container, to);
  if (const std::optional<cm::Endpoint> backend =
          runtime_.host().FindBackend(container.tenant->id, own, view.destination, id.protocol()))
    view.destination = *backend;
  id.by_loopback = MeansItself(container, to);
  const bool bound_elsewhere = !cm::IsWildcard(view.source.address) && view.source.address != own;
  if (!id.by_loopback && (own.IsIpv4() != to.IsIpv4() || bound_elsewhere)) {
    Finish(id, ENETUNREACH, cm::Cause::kNone);
    return true;
  }
  if (!id.by_loopback && !to.IsMulticast() && !runtime_.host().Locate(container.tenant->id, to) &&
      !container.grant.outside.AllowsCall(to, std::nullopt)) {
    return false;
  }
  if (cm::IsWildcard(view.source.address))
    view.source.address = id.by_loopback ? cm::LoopbackLike(to) : own;
  view.own_gid = own;
  view.peer_gid = id.by_loopback ? own : to;
  view.on_device = true;
  Finish(id, 0, cm::Cause::kNone);
  return true;
}

void CmResolver::StartResolving(CmId& id, const cm::Endpoint& destination, Duration timeout) {
  const Gid& to = destination.address;
  id.view.destination = {cm::IsWildcard(to) ? cm::LoopbackLike(to) : to, destination.port};
  id.stage = CmId::Stage::kResolving;
  if (TryToResolve(id)) return;
  Resume(id, runtime_.now() + timeout);
}

void CmResolver::GiveUpResolving(CmId& id) { Finish(id, ETIMEDOUT, cm::Cause::kUnknownAddress); }

void CmResolver::ReviewResolutions() {
  for (auto next = resolving_.begin(); next != resolving_.end();) {
    const auto [context, handle] = *next++;
    TryToResolve(registry_.ContextAt(context).cm_ids.at(handle));
  }
}

void CmResolver::Resume(CmId& id, Time deadline) {
  resolving_.emplace(id.context->id, id.handle);
  timers_.Set(id, deadline);
}

void CmResolver::Cancel(CmId& id) {
  resolving_.erase({id.context->id, id.handle});
  timers_.Set(id, kNever);
}

}  // namespace freeflow
