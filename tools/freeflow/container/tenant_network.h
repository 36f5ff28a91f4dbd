// A tenant's IP network: a bridge in a network namespace of its own, with a veth pair to each
// container. It touches nothing of the host's, and goes when the last descriptor of it closes.
#pragma once

#include <optional>
#include <vector>

#include "ffo/base/os/unique_fd.h"
#include "ffr/net/netlink.h"

namespace freeflow::cli {

// The network namespace, then the user namespace that owns it if the caller is not privileged.
using TenantNetwork = std::vector<os::UniqueFd>;

Result<TenantNetwork> CreateTenantNetwork();

inline constexpr const char* kContainerLink = "eth0";
inline constexpr const char* kMachineLink = "freeflow0";  // in the guest

net::Mac MacOf(const Gid& address);

// A container's veth pair, or a virtual machine's tap device. Its name and its MAC address follow
// from the container's address, so neighbours' ARP entries stay right when that is used again.
class BridgePort {
 public:
  // Moves this process, which has one thread, to a new network namespace on that network. No
  // frame passes before Open().
  static Result<BridgePort> Enter(const TenantNetwork& network,
                                  const std::vector<ffo::Prefix>& addresses, uint32_t mtu,
                                  bool spans_hosts);
  // Moves this process to that network itself, and makes a tap device there for `tap`. Only frames
  // from those addresses pass.
  static Result<BridgePort> AddTap(const TenantNetwork& network,
                                   const std::vector<ffo::Prefix>& addresses, uint32_t mtu,
                                   os::UniqueFd& tap);

  // The container has given itself this address in place of its first.
  Result<> MoveTo(const Gid& address);
  Result<> Open();
  // No frame passes to or from the containers that have these as their first addresses. If that
  // cannot be arranged, none passes at all until the next call. `network` has the port.
  Result<> CutOff(const TenantNetwork& network, const std::vector<Gid>& peers);
  // To the bridge of another host on this machine. It is closed afterwards, as after MoveTo().
  Result<> HandOver(const TenantNetwork& network);
  void Remove();

 private:
  BridgePort(net::Netlink tenant, std::optional<net::Netlink> own, const Gid& address,
             bool spans_hosts)
      : tenant_(std::move(tenant)),
        own_(std::move(own)),
        address_(address),
        spans_hosts_(spans_hosts) {}

  net::Netlink tenant_;
  std::optional<net::Netlink> own_;  // none for a tap device
  std::string source_checks_;        // rules of nftables
  Gid address_;
  bool spans_hosts_;
  bool is_open_ = false;  // or would be, if its filter were in place
  bool lacks_filter_ = false;
};

}  // namespace freeflow::cli
