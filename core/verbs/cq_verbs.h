// The verbs of completion queues and their channels. Neither has a counterpart at the NIC: its
// completions name their QP, and the QP names its CQs.
#pragma once

#include "core/cm/verbs.h"
#include "core/datapath/doorbells.h"
#include "core/runtime/runtime.h"
#include "core/verbs/command.h"

namespace freeflow {

class CqVerbs {
 public:
  CqVerbs(Runtime& runtime, Doorbells& doorbells, CmVerbs& cm_verbs);

  Verdict Run(const Command& command, const abi::CreateChannel& request);
  Verdict Run(const Command& command, const abi::ConnectChannel& request);
  Verdict Run(const Command& command, const abi::DestroyChannel& request);
  Verdict Run(const Command& command, const abi::CreateCq& request);
  Verdict Run(const Command& command, const abi::ResizeCq& request);
  Verdict Run(const Command& command, const abi::DestroyCq& request);

 private:
  Verdict CheckSize(const Command& command, uint32_t entries);

  Runtime& runtime_;
  Doorbells& doorbells_;
  CmVerbs& cm_verbs_;
};

}  // namespace freeflow
