// The verbs of shared receive queues.
#pragma once

#include "core/datapath/ring_attachments.h"
#include "core/runtime/runtime.h"
#include "core/verbs/command.h"

namespace freeflow {

class SrqVerbs {
 public:
  SrqVerbs(Runtime& runtime, RingAttachments& rings);

  Verdict Run(const Command& command, const abi::CreateSrq& request);
  Verdict Run(const Command& command, const abi::ResizeSrq& request);
  Verdict Run(const Command& command, const abi::ArmSrq& request);
  Verdict Run(const Command& command, const abi::QuerySrq& request);
  Verdict Run(const Command& command, const abi::DestroySrq& request);

 private:
  Verdict CheckSize(const Command& command, uint32_t receives, uint32_t sges);
  SharedReceiveQueue& InsertSrq(const Command& command, const abi::CreateSrq& request, Pd& pd);

  Runtime& runtime_;
  RingAttachments& rings_;
};

}  // namespace freeflow
