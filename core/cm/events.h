// The unread events of RDMA-CM IDs. core/abi/cm_control.h says how events reach a program.
#pragma once

#include "core/device/context.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class CmEvents {
 public:
  explicit CmEvents(Runtime& runtime);

  void RaiseCmEvent(CmId& id, const abi::CmEvent& event);

  // Takes one of the ID's unread events out of its channel.
  static abi::CmEvent TakeCmEvent(CmId& id, size_t index = 0);

  // Its unread events go along, and a listener's unannounced callees.
  void MoveToChannel(CmId& id, Channel& channel);

 private:
  void WakeIfEmpty(const Context& context, const Channel& channel);

  Runtime& runtime_;
};

}  // namespace freeflow
