// One of the host's cards, as a shard has it. Each context is on one rail, whose NIC carries all
// its traffic.
#pragma once

#include <span>

#include "core/host/container_report.h"
#include "core/nic/nic.h"

namespace freeflow {

struct Rail {
  RailId id{};
  nic::Nic* nic = nullptr;  // null only while no context is on the rail
  bool works = false;       // it takes new contexts
  bool port_is_up = false;
  uint64_t delivered_bytes = 0;  // of WRITEs and SENDs
  Traffic traffic;               // of all containers
};

// What holds for each of the NICs, which are of one backend. At least one is not null. The address
// is not set.
nic::Capabilities CommonCapabilities(std::span<nic::Nic* const> nics);

}  // namespace freeflow
