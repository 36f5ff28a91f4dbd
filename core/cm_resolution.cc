#include "core/cm_resolution.h"

#include "core/cm_events.h"
#include "core/cm_ports.h"

namespace freeflow {
namespace {

void Finish(ShardState& shard, CmId& id, int error, cm::Cause cause = {}) {
  shard.cm.resolving.erase({id.context->id, id.handle});
  SetCmTimer(shard, id, kNever);
  id.stage = error == 0 ? CmId::Stage::kResolved : CmId::Stage::kBound;
  RaiseCmEvent(shard, id,
               {.kind = error == 0 ? cm::Event::kAddressResolved : cm::Event::kAddressError,
                .cause = cause,
                .status = -error});
}

// Hosts that share a machine have loopback addresses as their own, and so do their containers.
bool MeansItself(ShardState& shard, const Container& container, const Gid& address) {
  return cm::IsLoopback(address) && !(cm::IsLoopback(container.addresses.Primary()) &&
                                      shard.host.Locate(container.tenant->id, address));
}

// False if it has to wait.
bool TryToResolve(ShardState& shard, CmId& id) {
  const Container& container = *id.context->container;
  abi::CmView& view = id.view;
  const Gid& to = view.destination.address;
  const Gid own = OwnAddressLike(container, to);
  id.by_loopback = MeansItself(shard, container, to);
  const bool bound_elsewhere = !cm::IsWildcard(view.source.address) && view.source.address != own;
  if (!id.by_loopback && (own.IsIpv4() != to.IsIpv4() || bound_elsewhere)) {
    Finish(shard, id, ENETUNREACH);
    return true;
  }
  if (!id.by_loopback && !to.IsMulticast() && !shard.host.Locate(container.tenant->id, to) &&
      !container.grant.outside.AllowsCall(to, std::nullopt)) {
    return false;
  }
  if (cm::IsWildcard(view.source.address))
    view.source.address = id.by_loopback ? cm::LoopbackLike(to) : own;
  view.own_gid = own;
  view.peer_gid = id.by_loopback ? own : to;
  view.on_device = true;
  Finish(shard, id, 0);
  return true;
}

}  // namespace

void StartResolving(ShardState& shard, CmId& id, const cm::Endpoint& destination,
                    Duration timeout) {
  const Gid& to = destination.address;
  id.view.destination = {cm::IsWildcard(to) ? cm::LoopbackLike(to) : to, destination.port};
  id.stage = CmId::Stage::kResolving;
  if (TryToResolve(shard, id)) return;
  shard.cm.resolving.emplace(id.context->id, id.handle);
  SetCmTimer(shard, id, shard.now + timeout);
}

void GiveUpResolving(ShardState& shard, CmId& id) {
  Finish(shard, id, ETIMEDOUT, cm::Cause::kUnknownAddress);
}

void ReviewResolutions(ShardState& shard) {
  for (auto next = shard.cm.resolving.begin(); next != shard.cm.resolving.end();) {
    const auto [context, handle] = *next++;
    TryToResolve(shard, shard.contexts.at(context).cm_ids.at(handle));
  }
}

}  // namespace freeflow
