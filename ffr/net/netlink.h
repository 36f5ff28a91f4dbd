// The few changes to links, addresses and routes that a tenant's network needs, through libnl.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "core/types/result.h"
#include "ffo/base/names/address_text.h"

struct nl_sock;

namespace freeflow::net {

// Its name in a tenant's namespace.
inline constexpr const char* kBridge = "bridge";

using Mac = std::array<uint8_t, 6>;

struct VxlanEnd {
  Gid address;
  uint16_t port = 0;
};

struct Vxlan {
  std::string name;
  int network = -1;  // the namespace that gets the device; its packets use this one
  uint32_t vni = 0;
  VxlanEnd local;
  uint32_t mtu = 0;
  bool learns = false;
};

// Acts on the network namespace in which it was opened.
class Netlink {
 public:
  static Result<Netlink> Open();

  Result<> AddBridge(const std::string& name);
  // The peer goes to the namespace that this process is in now.
  Result<> AddVeth(const std::string& name, const std::string& peer, const Mac& peer_mac,
                   uint32_t mtu);
  Result<> AddVxlan(const Vxlan& vxlan);
  // Whether frames for an unknown or a group address also go there.
  Result<> SetFlooding(const std::string& vxlan, const VxlanEnd& to, bool wanted);
  void DeleteIfPresent(const std::string& name);

  // With `bridge`, these two make it a port of that.
  Result<> SetUp(const std::string& name, const std::string& bridge = "");
  Result<> SetDown(const std::string& name, const std::string& bridge = "");
  // It leaves the link down.
  Result<> Rename(const std::string& name, const std::string& new_name);
  Result<> SetMtu(const std::string& name, uint32_t mtu);
  Result<> SetMac(const std::string& name, const Mac& mac);
  // To another network namespace. It leaves the link down.
  Result<> HandOver(const std::string& name, int network);
  // Before it is up. Each link-local address costs a few frames to every port of the bridge.
  void GoWithoutLinkLocal(const std::string& name);
  // The kernel notes a link's carrier a moment after it comes, and drops packets until then.
  Result<> AwaitCarrier(const std::string& name);

  // Also makes every address of that family a neighbour on the link, by a route with that metric.
  Result<> AddAddress(const std::string& name, const ffo::Prefix& address, uint32_t metric = 0);

 private:
  explicit Netlink(std::shared_ptr<nl_sock> socket) : socket_(std::move(socket)) {}

  std::shared_ptr<nl_sock> socket_;
};

// Of the link that has this address of the host's; 1,500 if none does.
uint32_t MtuAt(const Gid& address);

}  // namespace freeflow::net
