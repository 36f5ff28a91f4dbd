// `freeflow explain`: which rule decides a connection or a datagram.
#pragma once

#include <optional>
#include <string>

#include "ffr/os/result.h"

namespace freeflow::cli {

struct ExplainOptions {
  std::optional<std::string> tenant;
  // Each is an address or a running container's name.
  std::string from;
  std::string to;
  bool datagram = false;
};

os::Result<int> Explain(const ExplainOptions& options, bool as_json);

}  // namespace freeflow::cli
