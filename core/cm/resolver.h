// Finds out whether an RDMA-CM ID's destination exists, and which address reaches it.
#pragma once

#include <set>
#include <utility>

#include "core/cm/events.h"
#include "core/cm/id_timers.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class CmResolver {
 public:
  CmResolver(Runtime& runtime, Registry& registry, CmEvents& cm_events);

  // The ID is bound. An event tells the outcome. A container that has just started elsewhere may be
  // unknown here yet, so an unknown address is an error only after `timeout`.
  void StartResolving(CmId& id, const cm::Endpoint& destination, Duration timeout);
  // For an ID that has migrated here while it was resolving.
  void Resume(CmId& id, Time deadline);
  // The ID is resolving, and is about to be destroyed.
  void Cancel(CmId& id);
  // The directory or the policy has changed.
  void ReviewResolutions();

 private:
  void Finish(CmId& id, int error, cm::Cause cause);
  bool MeansItself(const Container& container, const Gid& address);
  bool TryToResolve(CmId& id);
  void GiveUpResolving(CmId& id);

  Runtime& runtime_;
  Registry& registry_;
  CmEvents& cm_events_;
  std::set<std::pair<ContextId, CmHandle>> resolving_;
  CmIdTimers timers_{runtime_, registry_, [this](CmId& id) { GiveUpResolving(id); }};
};

}  // namespace freeflow
