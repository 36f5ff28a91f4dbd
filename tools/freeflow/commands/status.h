// `freeflow status` and `freeflow connections`: what runs in the cluster.
#pragma once

#include "core/types/result.h"

namespace freeflow::cli {

Result<int> Status(bool as_json);
Result<int> Connections(bool as_json);

}  // namespace freeflow::cli
