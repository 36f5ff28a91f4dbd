// Where a daemon serves its metrics.
#pragma once

#include <cstdint>
#include <string>

#include "core/types/result.h"

namespace freeflow::admin {

struct ListenAddress {
  // ADDR:PORT, [ADDR]:PORT, localhost:PORT, or :PORT for every IPv4 address.
  static Result<ListenAddress> Parse(const std::string& text);

  std::string Format() const { return host + ':' + std::to_string(port); }

  std::string host;  // in numbers, and in brackets if it is IPv6
  uint16_t port = 0;
};

}  // namespace freeflow::admin
