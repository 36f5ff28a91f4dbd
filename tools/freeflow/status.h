// `freeflow status` and `freeflow connections`: what runs in the cluster.
#pragma once

#include "ffr/os/result.h"

namespace freeflow::cli {

os::Result<int> Status(bool as_json);
os::Result<int> Connections(bool as_json);

}  // namespace freeflow::cli
