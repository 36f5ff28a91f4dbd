// `freeflow run`: a container that lasts as long as one command.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/types/result.h"
#include "ffo/client/records.h"

namespace freeflow::cli {

// For when FreeFlow fails, as `env` and `docker run` have it, apart from the command's own
// statuses.
inline constexpr int kRunFailed = 125;

struct RunOptions {
  std::string tenant = "default";
  std::optional<std::string> name;
  std::vector<std::string> ips;
  std::vector<std::string> preloads;
  std::vector<std::string> command;
  bool ends_descendants = false;  // when the command has ended
};

// As Enrolment takes it.
Result<records::Container> DescribeContainer(const RunOptions& options);

// Returns the command's exit status, or 128 plus the signal that ended it.
Result<int> Run(RunOptions options);

}  // namespace freeflow::cli
