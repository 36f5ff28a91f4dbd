// `freeflow apply` and `freeflow export`.
#pragma once

#include <string>

#include "ffo/api.pb.h"
#include "ffr/admin/host_folder.h"

namespace freeflow::cli {

// `file` is "-" for the standard input.
os::Result<int> Apply(const std::string& file, bool dry_run, bool as_json);
// `file` is "-" for the standard output.
os::Result<int> Export(const std::string& file, bool as_json);

// The policy, the hosts and the containers, from a running orchestrator.
os::Result<api::Reply> FetchState(const admin::HostFolder& folder);

}  // namespace freeflow::cli
