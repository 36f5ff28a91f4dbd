// Takes a QP to Error, and waits until the device has given back all its requests.
#pragma once

#include "backends/verbs/device_state.h"

namespace freeflow::verbs {

// Calls the QP's `on_stopped` from a later poll, once the listener has its completions.
void Stop(DeviceState& device, QueuePair& qp);

// After the CQs were polled. Returns when to look again.
Time CheckDraining(DeviceState& device);

}  // namespace freeflow::verbs
