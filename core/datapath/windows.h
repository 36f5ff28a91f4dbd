// Binding and invalidating memory windows. The NIC does both, in order with the QP's other sends.
// The shard checks them first, and follows along so that it knows which regions are in use.
#pragma once

#include "core/device/context.h"

namespace freeflow {

// Checks the bind or local invalidation that is next in the QP's ring. On success it has filled in
// `request`, and the QP's `window_change`.
Status BeginWindowChange(QueuePair& qp, const Unchecked<abi::SendWqe>& unchecked,
                         nic::SendRequest& request);
// The QP's `window_change` has taken effect, or never will.
void FinishWindowChange(QueuePair& qp);
void AbandonWindowChange(QueuePair& qp);

// The peer has invalidated a window. Returns the key as the program knows it.
VirtualKey OnRemoteInvalidation(Context& context, PhysicalKey key);

void Unbind(Window& window);

}  // namespace freeflow
