// Takes a context's RDMA-CM IDs and their unread events into a checkpoint, and out of one.
#pragma once

#include "core/cm/calls.h"
#include "core/cm/ports.h"
#include "core/cm/resolver.h"
#include "core/cm/verbs.h"
#include "core/migration/checkpoint.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class CmCheckpoints {
 public:
  CmCheckpoints(Runtime& runtime, CmPorts& ports, CmResolver& resolver, CmCalls& calls,
                CmVerbs& cm_verbs);

  // The IDs go, and their peers are not told.
  void TakeCmIds(Context& context, checkpoint::Context& image);
  // Whether they fit the context's channels and each other.
  bool CanRestoreCmIds(const Context& context, const checkpoint::Context& image) const;
  // The context has none. Nothing is written to its channels, whose sockets are as they were.
  void RestoreCmIds(Context& context, const checkpoint::Context& image);

 private:
  checkpoint::CmId ImageOf(const CmId& id) const;
  void RestoreCmId(Context& context, const checkpoint::CmId& image);

  Runtime& runtime_;
  CmPorts& ports_;
  CmResolver& resolver_;
  CmCalls& calls_;
  CmVerbs& cm_verbs_;
};

}  // namespace freeflow
