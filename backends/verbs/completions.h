// From the device's completions and events to the core's.
#pragma once

#include "backends/verbs/device_state.h"

namespace freeflow::verbs {

// Moves what the CQ has just put in `device.polled` to `device.completions`.
void TakeCompletions(DeviceState& device, DeviceCq& cq, int count);

// Takes one batch. Returns how many the CQ gave.
inline int PollDeviceCq(DeviceState& device, DeviceCq& cq) {
  const int count = cq.Poll(DeviceState::kBatch, device.polled.data());
  if (count > 0) TakeCompletions(device, cq, count);
  return count;
}

// Hands those to the listener.
inline void TellCompletions(DeviceState& device) {
  if (device.completions.empty()) return;
  device.listener->OnCompletions(device.completions);
  device.completions.clear();
}

// The context's async descriptor is readable. Fails if the device can no longer be used.
Result<> TakeAsyncEvent(DeviceState& device);
void TakeBorrowersEvent(DeviceState& device, ibv_context* context);

}  // namespace freeflow::verbs
