#include "tools/freeflow/container/tenant_network.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/if_tun.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <fstream>

#include "ffo/base/names/names.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/net/nftables.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/common_interface_defs.h>

#include <thread>

#include "tools/freeflow/host/wait.h"
#endif

namespace freeflow::cli {
namespace {

using net::kBridge;
using net::Netlink;

bool WriteFile(const char* path, const std::string& text) {
  return static_cast<bool>(std::ofstream(path) << text << std::flush);
}

os::UniqueFd OpenNamespace(const std::string& kind) {
  return os::UniqueFd(open(("/proc/self/ns/" + kind).c_str(), O_RDONLY | O_CLOEXEC));
}

// Only a process with one thread may change its user namespace. ThreadSanitizer adds another.
void EndSanitizersThread() {
#ifdef __SANITIZE_THREAD__
  std::thread([] {}).join();  // until a program has had a thread, the next call does nothing
  __sanitizer_sandbox_on_notify(nullptr);
  WaitUntil(std::chrono::seconds(2), [] { return unshare(CLONE_THREAD) == 0; });
#endif
}

// Leaves this process in the new namespaces.
Result<TenantNetwork> MakeHere() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  const bool privileged = unshare(CLONE_NEWNET) == 0;
  if (!privileged) EndSanitizersThread();
  // The user keeps its own ids, so a container's programs have no privilege even in there.
  if (!privileged &&
      (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0 || !WriteFile("/proc/self/setgroups", "deny") ||
       !WriteFile("/proc/self/uid_map", fmt::format("{0} {0} 1", user)) ||
       !WriteFile("/proc/self/gid_map", fmt::format("{0} {0} 1", group)))) {
    return Failure{
        os::SystemFailure("--ip needs root here, since this user cannot make namespaces").message +
        "; run it as root, or leave out --ip"};
  }
  Result<Netlink> netlink = Netlink::Open();
  if (!netlink) return netlink.error();
  if (const Result<> added = netlink->AddBridge(kBridge); !added) {
    return Failure{added.error().message + "; --ip needs root here, or `modprobe bridge veth`"};
  }
  RETURN_IF_ERROR(netlink->SetUp(kBridge));
  TenantNetwork network;
  network.push_back(OpenNamespace("net"));
  if (!privileged) network.push_back(OpenNamespace("user"));
  return network;
}

[[noreturn]] void MakeAndSend(int socket) {
  const Result<TenantNetwork> network = MakeHere();
  const std::string text = network ? "made" : network.error().message;
  std::vector<int> descriptors;
  for (size_t i = 0; network && i < network->size(); ++i)
    descriptors.push_back((*network)[i].get());
  _exit(os::SendPacket(socket, std::as_bytes(std::span(text)), descriptors) ? 0 : 1);
}

std::string PortNameOf(const Gid& address) {
  return fmt::format("ff{:02x}", fmt::join(MacOf(address), ""));
}

std::string MacTextOf(const Gid& address) {
  return fmt::format("{:02x}", fmt::join(MacOf(address), ":"));
}

// A guest's root can send any frame, and the other ports' filters trust its source.
std::string SourceChecksOf(const std::vector<ffo::Prefix>& addresses) {
  std::vector<std::string> types;
  std::string rules;
  for (const ffo::Prefix& prefix : addresses) {
    const Gid& address = prefix.address;
    types.emplace_back(address.IsIpv4() ? "ip, arp" : "ip6");
    rules += address.IsIpv4() ? fmt::format("ip saddr != {0} drop; arp saddr ip != {0} drop;",
                                            ffo::FormatAddress(address))
                              : fmt::format(
                                    "ip6 saddr != {{ {}, fe80::/10, :: }} drop;"
                                    "icmpv6 type {{ nd-router-advert, nd-redirect }} drop;"
                                    "icmpv6 type nd-neighbor-advert @th,64,128 != 0x{:02x} drop;",
                                    ffo::FormatAddress(address), fmt::join(address.bytes, ""));
  }
  return fmt::format("ether saddr != {} drop; ether type != {{ {} }} drop; {}",
                     MacTextOf(addresses.front().address), fmt::join(types, ", "), rules);
}

// It goes by MAC addresses, so it covers both families, link-local addresses and multicast.
std::string FilterOf(const std::string& port, const std::vector<Gid>& peers,
                     const std::string& source_checks) {
  std::vector<std::string> macs;
  std::ranges::transform(peers, std::back_inserter(macs), MacTextOf);
  const std::string elements =
      macs.empty() ? "" : fmt::format("elements = {{ {} }};", fmt::join(macs, ","));
  return fmt::format(R"(
      table netdev {0}; delete table netdev {0}
      table netdev {0} {{
        set peers {{ type ether_addr; {1} }}
        chain sent {{ type filter hook ingress device "{0}" priority 0; {2} ether daddr @peers drop; }}
        chain received {{ type filter hook egress device "{0}" priority 0; ether saddr @peers drop; }}
      }})",
                     port, elements, source_checks);
}

// For good, since there is no way back out of a user namespace.
Result<Netlink> JoinNetwork(const TenantNetwork& network) {
  if (network.size() > 1) EndSanitizersThread();
  if (network.empty() || (network.size() > 1 && setns(network[1].get(), CLONE_NEWUSER) != 0) ||
      setns(network[0].get(), CLONE_NEWNET) != 0) {
    return os::SystemFailure(
        "cannot join the tenant's network; start all its containers as one user");
  }
  return Netlink::Open();
}

Result<> InNetwork(const TenantNetwork& network, const std::function<Result<>()>& work) {
  const os::UniqueFd own = OpenNamespace("net");
  if (!own || setns(network.at(0).get(), CLONE_NEWNET) != 0)
    return os::SystemFailure("cannot enter the tenant's network");
  Result<> worked = work();
  if (setns(own.get(), CLONE_NEWNET) != 0)
    return os::SystemFailure("cannot leave the tenant's network");
  return worked;
}

// One broadcast frame, from which the other hosts learn where this MAC address is now.
void Announce() {
  constexpr uint16_t kExperimentalType = 0x88b5;
  const os::UniqueFd sender(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const sockaddr_ll to{.sll_family = AF_PACKET,
                       .sll_protocol = htons(kExperimentalType),
                       .sll_ifindex = static_cast<int>(if_nametoindex(kContainerLink)),
                       .sll_halen = ETH_ALEN,
                       .sll_addr = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
  const std::array<char, ETH_ZLEN - ETH_HLEN> padding{};
  if (sender.get() >= 0)
    sendto(sender.get(), padding.data(), padding.size(), 0, reinterpret_cast<const sockaddr*>(&to),
           sizeof to);
}

}  // namespace

net::Mac MacOf(const Gid& address) {
  const uint64_t hash = Raw(ffo::TenantIdOf(ffo::BytesOf(address)));
  net::Mac mac = {
      0x02, 0xff, address.bytes[12], address.bytes[13], address.bytes[14], address.bytes[15]};
  if (address.IsIpv4()) return mac;
  mac[0] = 0x06;
  for (size_t i = 1; i < mac.size(); ++i) mac[i] = static_cast<uint8_t>(hash >> (8 * i));
  return mac;
}

Result<TenantNetwork> CreateTenantNetwork() {
  // In a child, because there is no way back out of a user namespace.
  Result<os::SocketPair> ends = os::MakeSocketPair(SOCK_SEQPACKET);
  if (!ends) return ends.error();
  auto& [near, far] = *ends;
  const pid_t child = fork();
  if (child < 0) return os::SystemFailure("cannot start a process");
  if (child == 0) MakeAndSend(far.get());
  far.Close();
  std::array<std::byte, 512> buffer{};
  os::Packet packet = os::ReceivePacket(near.get(), buffer);
  waitpid(child, nullptr, 0);
  if (!packet.descriptors.empty()) return std::move(packet.descriptors);
  if (packet.bytes.empty()) return Failure{"the process that makes the tenant's network died"};
  return Failure{{reinterpret_cast<const char*>(packet.bytes.data()), packet.bytes.size()}};
}

Result<BridgePort> BridgePort::Enter(const TenantNetwork& network,
                                     const std::vector<ffo::Prefix>& addresses, uint32_t mtu,
                                     bool spans_hosts) {
  Result<Netlink> tenant = JoinNetwork(network);
  if (!tenant) return tenant.error();
  if (unshare(CLONE_NEWNET) != 0) return os::SystemFailure("cannot make a network namespace");
  Result<Netlink> own = Netlink::Open();
  if (!own) return own.error();

  const Gid first = addresses.front().address;
  // The kernel takes its time over the namespace of the last container that had this address.
  tenant->DeleteIfPresent(PortNameOf(first));
  RETURN_IF_ERROR(tenant->AddVeth(PortNameOf(first), kContainerLink, MacOf(first), mtu));
  tenant->GoWithoutLinkLocal(PortNameOf(first));
  if (addresses.back().address.IsIpv4()) own->GoWithoutLinkLocal(kContainerLink);
  RETURN_IF_ERROR(own->SetUp("lo"));
  RETURN_IF_ERROR(own->SetUp(kContainerLink));
  for (const ffo::Prefix& address : addresses)
    RETURN_IF_ERROR(own->AddAddress(kContainerLink, address));
  return BridgePort(*tenant, *own, first, spans_hosts);
}

Result<BridgePort> BridgePort::AddTap(const TenantNetwork& network,
                                      const std::vector<ffo::Prefix>& addresses, uint32_t mtu,
                                      os::UniqueFd& tap) {
  Result<Netlink> tenant = JoinNetwork(network);
  if (!tenant) return tenant.error();
  const std::string name = PortNameOf(addresses.front().address);
  tenant->DeleteIfPresent(name);
  tap = os::UniqueFd(open("/dev/net/tun", O_RDWR | O_CLOEXEC));
  ifreq device{};
  name.copy(device.ifr_name, IFNAMSIZ - 1);
  device.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  if (!tap || ioctl(tap.get(), TUNSETIFF, &device) != 0)
    return Failure{os::SystemFailure("cannot make a tap device").message +
                   "; run `modprobe tun`, and let this user open /dev/net/tun"};
  tenant->GoWithoutLinkLocal(name);
  RETURN_IF_ERROR(tenant->SetMtu(name, mtu));
  RETURN_IF_ERROR(tenant->SetDown(name, kBridge));
  BridgePort port(*tenant, std::nullopt, addresses.front().address, /*spans_hosts=*/false);
  port.source_checks_ = SourceChecksOf(addresses);
  return port;
}

Result<> BridgePort::HandOver(const TenantNetwork& network) {
  Result<Netlink> next = Failure{};
  const auto open_netlink = [&]() -> Result<> {
    next = Netlink::Open();
    return {};
  };
  RETURN_IF_ERROR(InNetwork(network, open_netlink));
  if (!next) return next.error();
  const std::string name = PortNameOf(address_);
  next->DeleteIfPresent(name);
  RETURN_IF_ERROR(tenant_.HandOver(name, network[0].get()));
  tenant_ = *next;
  tenant_.GoWithoutLinkLocal(name);
  is_open_ = false;
  return tenant_.SetDown(name, kBridge);
}

Result<> BridgePort::CutOff(const TenantNetwork& network, const std::vector<Gid>& peers) {
  const std::string name = PortNameOf(address_);
  const Result<> filtered = InNetwork(network, [&]() -> Result<> {
    if (!peers.empty() || !source_checks_.empty())
      return net::RunNftables(FilterOf(name, peers, source_checks_));
    // There is a table only if this or an earlier container had a filter.
    std::ignore = net::RunNftables("delete table netdev " + name);
    return {};
  });
  const bool was_shut = std::exchange(lacks_filter_, !filtered);
  if (filtered) return was_shut && is_open_ ? Open() : Result<>();
  RETURN_IF_ERROR(tenant_.SetDown(name));
  return Failure{
      "the container has no IP network, since the tenant's rules cannot be enforced on it: " +
      filtered.error().message + "; that needs Linux 5.16, and `modprobe nf_tables`"};
}

void BridgePort::Remove() { tenant_.DeleteIfPresent(PortNameOf(address_)); }

Result<> BridgePort::Open() {
  is_open_ = true;
  if (lacks_filter_) return {};
  RETURN_IF_ERROR(tenant_.SetUp(PortNameOf(address_)));
  if (!own_) return {};
  RETURN_IF_ERROR(tenant_.AwaitCarrier(PortNameOf(address_)));
  RETURN_IF_ERROR(own_->AwaitCarrier(kContainerLink));
  if (spans_hosts_) Announce();
  return {};
}

Result<> BridgePort::MoveTo(const Gid& address) {
  const Gid before = std::exchange(address_, address);
  if (before == address) return {};
  tenant_.DeleteIfPresent(PortNameOf(address));
  is_open_ = false;
  RETURN_IF_ERROR(tenant_.Rename(PortNameOf(before), PortNameOf(address)));
  return own_->SetMac(kContainerLink, MacOf(address));
}

}  // namespace freeflow::cli
