// Lists a context's objects, for `rdma resource`.
#pragma once

#include "core/abi/inquiry.h"
#include "core/device/context.h"

namespace freeflow {

// Adds those from that place on, for as long as the list has room.
void ListObjects(const Context& context, const abi::ObjectId& from, abi::ObjectList& list);

}  // namespace freeflow
