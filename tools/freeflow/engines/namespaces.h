// Visits to a container's network namespace. They need root.
#pragma once

#include <functional>
#include <string>

#include "core/types/result.h"

namespace freeflow::cli {

// `path` is such as /proc/PID/ns/net. It comes back before it returns.
Result<> InNetworkNamespace(const std::string& path, const std::function<void()>& visit);

// Unlike its inode number, no other namespace ever has this.
Result<std::string> NamespaceIdentity(const std::string& path);

}  // namespace freeflow::cli
