#include "tools/freeflow/tenant_network.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <fstream>

#include "ffr/os/packet_socket.h"
#include "tools/freeflow/netlink.h"

namespace freeflow::cli {
namespace {

constexpr const char* kBridge = "bridge";

bool WriteFile(const char* path, const std::string& text) {
  return static_cast<bool>(std::ofstream(path) << text << std::flush);
}

os::UniqueFd OpenNamespace(const std::string& kind) {
  return os::UniqueFd(open(("/proc/self/ns/" + kind).c_str(), O_RDONLY | O_CLOEXEC));
}

// Leaves this process in the new namespaces.
os::Result<TenantNetwork> MakeHere() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  const bool privileged = unshare(CLONE_NEWNET) == 0;
  // The user keeps its own ids, so a container's programs have no privilege even in there.
  if (!privileged &&
      (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0 || !WriteFile("/proc/self/setgroups", "deny") ||
       !WriteFile("/proc/self/uid_map", fmt::format("{0} {0} 1", user)) ||
       !WriteFile("/proc/self/gid_map", fmt::format("{0} {0} 1", group)))) {
    return os::Failure{
        os::SystemFailure("--ip needs root here, since this user cannot make namespaces").message +
        "; run it as root, or leave out --ip"};
  }
  os::Result<Netlink> netlink = Netlink::Open();
  if (!netlink) return netlink.failure();
  if (auto failure = netlink->AddBridge(kBridge)) {
    return os::Failure{failure->message + "; --ip needs root here, or `modprobe bridge veth`"};
  }
  if (auto failure = netlink->SetUp(kBridge)) return *failure;
  TenantNetwork network;
  network.push_back(OpenNamespace("net"));
  if (!privileged) network.push_back(OpenNamespace("user"));
  return network;
}

[[noreturn]] void MakeAndSend(int socket) {
  const os::Result<TenantNetwork> network = MakeHere();
  const std::string text = network ? "made" : network.failure().message;
  std::vector<int> descriptors;
  for (size_t i = 0; network && i < network->size(); ++i)
    descriptors.push_back((*network)[i].get());
  _exit(os::SendPacket(socket, std::as_bytes(std::span(text)), descriptors) ? 0 : 1);
}

// A function of the address, so that neighbours' ARP entries stay right when it is used again.
std::array<uint8_t, 6> MacOf(uint32_t address) {
  const auto byte = [address](int shift) { return static_cast<uint8_t>(address >> shift); };
  return {0x02, 0xff, byte(24), byte(16), byte(8), byte(0)};
}

}  // namespace

os::Result<TenantNetwork> CreateTenantNetwork() {
  // In a child, because there is no way back out of a user namespace.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return os::SystemFailure("cannot create a socket");
  }
  const os::UniqueFd near(ends[0]);
  os::UniqueFd far(ends[1]);
  const pid_t child = fork();
  if (child < 0) return os::SystemFailure("cannot start a process");
  if (child == 0) MakeAndSend(far.get());
  far.Close();
  std::array<std::byte, 512> buffer{};
  os::Packet packet = os::ReceivePacket(near.get(), buffer);
  waitpid(child, nullptr, 0);
  if (!packet.descriptors.empty()) return std::move(packet.descriptors);
  if (packet.bytes.empty()) return os::Failure{"the process that makes the tenant's network died"};
  return os::Failure{{reinterpret_cast<const char*>(packet.bytes.data()), packet.bytes.size()}};
}

os::MaybeFailure EnterTenantNetwork(const TenantNetwork& network, const InterfaceAddress& address) {
  if (network.empty() || (network.size() > 1 && setns(network[1].get(), CLONE_NEWUSER) != 0) ||
      setns(network[0].get(), CLONE_NEWNET) != 0) {
    return os::SystemFailure(
        "cannot join the tenant's network; start all its containers as one user");
  }
  os::Result<Netlink> tenant = Netlink::Open();
  if (!tenant) return tenant.failure();
  if (unshare(CLONE_NEWNET) != 0) return os::SystemFailure("cannot make a network namespace");
  os::Result<Netlink> own = Netlink::Open();
  if (!own) return own.failure();

  const std::string port = fmt::format("ff{:08x}", address.address);
  const std::string& link = address.interface;
  // The kernel takes its time over the namespace of the last container that had this address.
  tenant->DeleteIfPresent(port);
  os::MaybeFailure failure = tenant->AddVeth(port, kBridge, link, MacOf(address.address));
  if (!failure) failure = tenant->SetUp(port);
  if (!failure) failure = own->SetUp("lo");
  if (!failure) failure = own->SetUp(link);
  if (!failure) failure = own->AddAddress(link, address.address, address.prefix_length);
  if (!failure) failure = own->AddDefaultRoute(link);
  if (!failure) failure = tenant->AwaitCarrier(port);
  if (!failure) failure = own->AwaitCarrier(link);
  return failure;
}

}  // namespace freeflow::cli
