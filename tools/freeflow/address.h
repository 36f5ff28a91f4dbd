// A container's IP address: the one given with --ip, or else its host's.
#pragma once

#include <cstdint>
#include <string>

#include "ffr/os/result.h"

namespace freeflow::cli {

struct InterfaceAddress {
  uint32_t address = 0;  // host byte order
  int prefix_length = 0;
  std::string interface;
};

// "10.0.0.1" or "10.0.0.1/24".
os::Result<InterfaceAddress> ParseContainerAddress(const std::string& text);

// The first IPv4 address of this network namespace that is not loopback, or else loopback.
InterfaceAddress HostAddress();

}  // namespace freeflow::cli
