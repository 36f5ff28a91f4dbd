// A context from open to close: running its commands, and freeing all it holds.
#pragma once

#include <functional>
#include <utility>

#include "core/accounting/tenant_rates.h"
#include "core/cm/verbs.h"
#include "core/datapath/doorbells.h"
#include "core/datapath/ring_attachments.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"
#include "core/verbs/cq_verbs.h"
#include "core/verbs/memory_verbs.h"
#include "core/verbs/qp_verbs.h"
#include "core/verbs/quotas.h"
#include "core/verbs/srq_verbs.h"
#include "core/verbs/throttle.h"

namespace freeflow {

class Contexts {
 public:
  Contexts(Runtime& runtime, Registry& registry, TenantRates& rates, Doorbells& doorbells,
           RingAttachments& rings, CmVerbs& cm_verbs, MemoryVerbs& memory_verbs, CqVerbs& cq_verbs,
           SrqVerbs& srq_verbs, QpVerbs& qp_verbs, Quotas& quotas,
           std::function<void()> wake_migrations);

  Verdict OpenContext(ContainerId container, ContextId id, RailId rail, SharedMemory page);
  // Whether contexts can be opened on that rail.
  Verdict CheckRail(RailId rail) const;
  // Makes it with no checks, and leaves its page alone.
  Context& InsertContext(Container& container, ContextId id, RailId rail, SharedMemory page);

  // Runs a program's request when its `control_rate` allows.
  void ExecuteInTurn(Context& context, HeldRequest request) {
    throttle_.Submit(context, std::move(request));
  }
  // Runs one request now, and replies to a refusal too.
  void Execute(Command command, const abi::Request& request);
  // The context stays until the result has been called. That calls `reply`, unless it is closed.
  ReplyOnce OpenCommand(Context& context, ReplyOnce reply);
  const VerbThrottle& throttle() const { return throttle_; }

  // Both destroy the context's objects as the NIC lets go of them, and then the context. The first
  // waits for the end of a migration.
  void CloseContext(Context& context);
  void DiscardContext(Context& context);
  // Erases a removed container if its last context has gone.
  void ReapContainer(Container& container);

 private:
  void ContinueClosingLater(const Context& context);
  template <typename Request, typename Map>
  bool DestroySome(Context& context, const Map& objects);
  bool DestroySomeCmIds(Context& context);
  void ContinueClosing(ContextId id);
  template <typename Request>
  Verdict Dispatch(const Command& command, const Request& request);

  Runtime& runtime_;
  Registry& registry_;
  TenantRates& rates_;
  Doorbells& doorbells_;
  RingAttachments& rings_;
  CmVerbs& cm_verbs_;
  MemoryVerbs& memory_verbs_;
  CqVerbs& cq_verbs_;
  SrqVerbs& srq_verbs_;
  QpVerbs& qp_verbs_;
  Quotas& quotas_;
  std::function<void()> wake_migrations_;  // a context that is migrating wants to close
  VerbThrottle throttle_{runtime_, registry_, [this](Context& context, HeldRequest held) {
                           Execute({context, std::move(held.memory), {}, std::move(held.reply)},
                                   held.request);
                         }};
};

}  // namespace freeflow
