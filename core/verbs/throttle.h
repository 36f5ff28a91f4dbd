// Holds control verbs back to the `control_rate` of their container and their tenant.
#pragma once

#include <functional>

#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class VerbThrottle {
 public:
  VerbThrottle(Runtime& runtime, Registry& registry,
               std::function<void(Context&, HeldRequest)> start);

  // Starts the request now, or when its turn has come.
  void Submit(Context& context, HeldRequest request);
  // The context is closing.
  void Cancel(Context& context);
  // A new rate starts with a full burst.
  void SetRate(TokenBucket& bucket, uint64_t verbs_per_second) const;

 private:
  void OnDue(Context& context);

  Runtime& runtime_;
  Registry& registry_;
  std::function<void(Context&, HeldRequest)> start_;
  Deadlines<ContextId> held_{runtime_.timers(),
                             [this](ContextId id) { OnDue(registry_.ContextAt(id)); }};
};

}  // namespace freeflow
