// A packet-level RoCE v2 NIC on a simulated fabric. It has a port for each of its host's links, and
// ECMP gives each QP one of them.
#pragma once

#include <functional>
#include <memory>

#include "backends/sim/fabric/network.h"
#include "core/nic/nic.h"

namespace freeflow::roce {

struct NicHooks {
  // Poll() has work. This must not call the NIC.
  std::function<void()> wake;
  // Optional. Payload has been put at that address of a region, or would have been if the fabric
  // carried bytes. What is sent again is not counted twice.
  std::function<void(uint64_t address, uint32_t bytes)> placed;
};

// `host` has a link, and no other NIC. The network outlives it. Its Poll() takes the clock's time.
std::unique_ptr<nic::Nic> MakeNic(Network& network, Node host, NicHooks hooks);

}  // namespace freeflow::roce
