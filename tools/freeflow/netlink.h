// The few changes to links, addresses and routes that a container's network needs, through libnl.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "ffr/os/result.h"

struct nl_sock;

namespace freeflow::cli {

// Acts on the network namespace in which it was opened.
class Netlink {
 public:
  static os::Result<Netlink> Open();

  os::MaybeFailure AddBridge(const std::string& name);
  // The peer goes to the namespace that this process is in now.
  os::MaybeFailure AddVeth(const std::string& name, const std::string& bridge,
                           const std::string& peer, const std::array<uint8_t, 6>& peer_mac);
  void DeleteIfPresent(const std::string& name);
  os::MaybeFailure SetUp(const std::string& name);
  // The kernel notes a link's carrier a moment after it comes, and drops packets until then.
  os::MaybeFailure AwaitCarrier(const std::string& name);
  os::MaybeFailure AddAddress(const std::string& name, uint32_t address, int prefix_length);
  // Makes every address a neighbour on that link.
  os::MaybeFailure AddDefaultRoute(const std::string& name);

 private:
  explicit Netlink(std::shared_ptr<nl_sock> socket) : socket_(std::move(socket)) {}

  std::shared_ptr<nl_sock> socket_;
};

}  // namespace freeflow::cli
