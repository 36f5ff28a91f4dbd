// A NIC on a real verbs device, through libibverbs. The device reads and writes programs' own
// pages, and each virtual PD is a physical one.
#pragma once

#include <memory>

#include "backends/verbs/config.h"

namespace freeflow::verbs {

Result<std::unique_ptr<nic::Nic>> Open(const Config& config);

}  // namespace freeflow::verbs
