// Finds the values of `min_rate` that cannot all be kept at once.
#pragma once

#include <string>
#include <vector>

#include "ffo/base/host/host_folder.h"
#include "ffo/client/records.pb.h"

namespace freeflow::cli {

// Any container may run on any host, so all guarantees count for each host. They are compared with
// each `rate` above them, and with the cards of the host of `folder`.
std::vector<std::string> WarnOfGuarantees(const records::Policy& policy,
                                          const admin::HostFolder& folder);

}  // namespace freeflow::cli
