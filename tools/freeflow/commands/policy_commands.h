// `freeflow apply` and `freeflow export`.
#pragma once

#include <string>

#include "ffo/base/host/host_folder.h"
#include "ffo/client/api.pb.h"

namespace freeflow::cli {

// `file` is "-" for the standard input.
Result<int> Apply(const std::string& file, bool dry_run, bool as_json);
// `file` is "-" for the standard output.
Result<int> Export(const std::string& file, bool as_json);
// For Kubernetes' node agent: turns the standard input into a record (ffo/client/records.proto).
Result<int> CompilePolicy();

// The policy, the hosts and the containers, from a running orchestrator.
Result<api::Reply> FetchState(const admin::HostFolder& folder);

}  // namespace freeflow::cli
