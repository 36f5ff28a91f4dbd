// The verbs of protection domains, memory regions and memory windows.
#pragma once

#include "core/datapath/rkey_cache.h"
#include "core/runtime/runtime.h"
#include "core/verbs/command.h"

namespace freeflow {

class MemoryVerbs {
 public:
  MemoryVerbs(Runtime& runtime, RkeyCache& rkeys);

  Verdict Run(const Command& command, const abi::CreatePd& request);
  Verdict Run(const Command& command, const abi::DestroyPd& request);
  Verdict Run(const Command& command, const abi::RegisterMemory& request);
  Verdict Run(const Command& command, const abi::DeregisterMemory& request);
  Verdict Run(const Command& command, const abi::ReplaceRegion& request);
  Verdict Run(const Command& command, const abi::ReturnRegion& request);
  Verdict Run(const Command& command, const abi::CreateWindow& request);
  Verdict Run(const Command& command, const abi::DestroyWindow& request);

 private:
  Verdict CheckRegion(const Command& command, const abi::RegisterMemory& request);
  // Its key has been revoked.
  void Release(const Command& command, Region& region, VirtualKey key_in_reply);

  Runtime& runtime_;
  RkeyCache& rkeys_;
};

}  // namespace freeflow
