// The kernel's packet filter, through libnftables.
#pragma once

#include <string>

#include "core/types/result.h"

namespace freeflow::net {

// Runs commands of nft(8) as one transaction, in this thread's network namespace.
Result<> RunNftables(const std::string& commands);

}  // namespace freeflow::net
