// `freeflow status`: hosts and containers.
#pragma once

#include "ffr/os/result.h"

namespace freeflow::cli {

os::Result<int> Status(bool as_json);

}  // namespace freeflow::cli
