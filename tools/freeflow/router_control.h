// Starts and stops this host's router: `freeflow up` and `freeflow down`.
#pragma once

#include <optional>
#include <string>

#include "ffr/admin/client.h"
#include "ffr/admin/settings.h"

namespace freeflow::cli {

struct UpOptions {
  admin::Settings settings;
  std::optional<std::string> mode;  // none: adaptive for a new router, unchanged for a running one
  bool no_realtime = false;
};

// Connects to the router, starting one if none runs. Of several callers at once, one starts it.
os::Result<admin::Client> EnsureRouter(const admin::HostFolder& folder,
                                       const UpOptions& options = {});

os::Result<int> Up(const UpOptions& options);
os::Result<int> Down();

}  // namespace freeflow::cli
