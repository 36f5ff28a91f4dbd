// `freeflow explain`: which rule decides a connection or a datagram.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/types/result.h"

namespace freeflow::cli {

struct ExplainOptions {
  std::optional<std::string> tenant;
  // Each is an address or a running container's name.
  std::string from;
  std::string to;
  bool datagram = false;
  std::optional<uint16_t> port;  // of an RDMA-CM connection that `from` starts
};

Result<int> Explain(const ExplainOptions& options, bool as_json);

}  // namespace freeflow::cli
