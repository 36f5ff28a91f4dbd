// From the device's completions and events to the core's.
#pragma once

#include "backends/verbs/device_state.h"

namespace freeflow::verbs {

// Takes one batch into `device.completions`. Returns how many the CQ gave.
int PollDeviceCq(DeviceState& device, DeviceCq& cq);

// Hands those to the listener.
void TellCompletions(DeviceState& device);

// The context's async descriptor is readable. Fails if the device can no longer be used.
Result<> TakeAsyncEvent(DeviceState& device);

}  // namespace freeflow::verbs
