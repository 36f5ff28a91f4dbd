// A NIC in user space: one copy between containers of one host. It needs no root, module or
// hardware, and locks no memory. fabric.h says how the NICs of several shards work together.
#pragma once

#include <cstdint>
#include <memory>

#include "backends/soft/fabric.h"
#include "core/nic.h"

namespace freeflow::soft {

// The NIC at one port of `fabric`, which outlives it. Stop every port's thread before destroying
// any NIC that still has QPs.
std::unique_ptr<nic::Nic> MakeNic(Fabric& fabric, uint32_t port);

}  // namespace freeflow::soft
