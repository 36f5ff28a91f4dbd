// From a checkpoint to a shard's objects.
#pragma once

#include <optional>
#include <string>

#include "core/cm/calls.h"
#include "core/cm/resolver.h"
#include "core/connection/connections.h"
#include "core/connection/quiescer.h"
#include "core/datapath/ring_attachments.h"
#include "core/device/events.h"
#include "core/device/registry.h"
#include "core/migration/cm_checkpoints.h"
#include "core/migration/state.h"
#include "core/runtime/runtime.h"
#include "core/verbs/contexts.h"
#include "core/verbs/quotas.h"

namespace freeflow {

class Restorer {
 public:
  Restorer(Runtime& runtime, Registry& registry, Events& events, RingAttachments& rings,
           Quiescer& quiescer, Connections& connections, CmResolver& resolver, CmCalls& calls,
           Quotas& quotas, Contexts& contexts, CmCheckpoints& cm_checkpoints);

  // Makes the plan's contexts, and lists the commands that make their objects. Or says why they
  // cannot run here.
  Result<> PlanTarget(Migration& migration, const checkpoint::Checkpoint& plan);
  // After those commands: what no command has set.
  bool FinishPreparing(Context& context, const checkpoint::Context& plan) const;

  // Finds each ring in the file that the program has brought.
  static Verdict FindRings(Context& context, const SharedMemory& file);

  // False unless the image is of the objects that were prepared. Then its windows count as bound.
  bool TakeBindings(Context& context, const checkpoint::Context& image) const;

  // The migration's contexts go on from its state: at the target, or at the source after all.
  void Resume(Migration& migration);

 private:
  Result<> CheckFeatures(const checkpoint::Checkpoint& plan,
                         const checkpoint::Context& context) const;
  Holdings HoldingsIn(const checkpoint::Container& container) const;
  void RestoreQp(QueuePair& qp, const checkpoint::Qp& image);
  void RestoreQueues(Context& context, const checkpoint::Context& image);
  void ResumeContext(Context& context, const checkpoint::Context& image);

  Runtime& runtime_;
  Registry& registry_;
  Events& events_;
  RingAttachments& rings_;
  Quiescer& quiescer_;
  Connections& connections_;
  CmResolver& resolver_;
  CmCalls& calls_;
  Quotas& quotas_;
  Contexts& contexts_;
  CmCheckpoints& cm_checkpoints_;
};

}  // namespace freeflow
