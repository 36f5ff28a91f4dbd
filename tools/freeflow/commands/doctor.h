// `freeflow doctor`: what is wrong with this host, and how to fix it. It starts no router.
#pragma once

#include <optional>
#include <string>

#include "core/types/result.h"

namespace freeflow::cli {

struct DoctorOptions {
  std::optional<std::string> nic;
  std::optional<std::string> image;
  std::string report = "freeflow-report.json";
};

// Returns 1 if programs cannot run. What only limits them is a warning.
Result<int> Doctor(const DoctorOptions& options, bool as_json);

}  // namespace freeflow::cli
