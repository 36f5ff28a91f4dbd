// From a shard's objects to a checkpoint.
#pragma once

#include <optional>
#include <string>

#include "core/datapath/ring_attachments.h"
#include "core/device/registry.h"
#include "core/migration/cm_checkpoints.h"
#include "core/migration/state.h"
#include "core/migration/window_rebinder.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class Capturer {
 public:
  Capturer(Runtime& runtime, Registry& registry, RingAttachments& rings,
           CmCheckpoints& cm_checkpoints, WindowRebinder& rebinder);

  Result<> CheckMigratable(const Context& context) const;

  // Changes nothing, and leaves out RDMA-CM and unread events.
  checkpoint::Checkpoint Describe(const Migration& migration) const;

  // The migration's QPs are at rest. Its contexts have left when this returns.
  checkpoint::Checkpoint Capture(const Migration& migration);

 private:
  checkpoint::Qp ImageOf(const QueuePair& qp) const;
  checkpoint::Context ImageOf(const Context& context) const;

  Runtime& runtime_;
  Registry& registry_;
  RingAttachments& rings_;
  CmCheckpoints& cm_checkpoints_;
  WindowRebinder& rebinder_;
};

}  // namespace freeflow
