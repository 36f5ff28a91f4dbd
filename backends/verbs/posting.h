// From the core's requests to the device's. Each call rings one doorbell.
#pragma once

#include "backends/verbs/device_state.h"

namespace freeflow::verbs {

void PostSends(DeviceState& device, QueuePair& qp, std::span<const nic::SendRequest> requests);
void PostReceives(DeviceState& device, QueuePair& qp,
                  std::span<const nic::ReceiveRequest> requests);
void PostReceives(DeviceState& device, SharedQueue& srq,
                  std::span<const nic::ReceiveRequest> requests);

}  // namespace freeflow::verbs
