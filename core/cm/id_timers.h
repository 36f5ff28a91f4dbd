// An RDMA-CM ID's timer, which the resolver and the calls use in turn.
#pragma once

#include <functional>
#include <utility>

#include "core/device/registry.h"

namespace freeflow {

class CmIdTimers {
 public:
  // The ID's timer is no longer set when `handler` is called.
  CmIdTimers(Runtime& runtime, Registry& registry, std::function<void(CmId&)> handler)
      : deadlines_(runtime.timers(), [&runtime, &registry, handler = std::move(handler)](Key key) {
          CmId& id = registry.ContextAt(key.first).cm_ids.at(key.second);
          id.timer = kNever;
          runtime.NoteWork();
          handler(id);
        }) {}

  // kNever cancels it.
  void Set(CmId& id, Time due) {
    deadlines_.Remove(std::exchange(id.timer, due), {id.context->id, id.handle});
    deadlines_.Add(due, {id.context->id, id.handle});
  }

 private:
  using Key = std::pair<ContextId, CmHandle>;

  Deadlines<Key> deadlines_;
};

}  // namespace freeflow
