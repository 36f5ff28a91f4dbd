#include "tools/freeflow/netlink.h"

#include <arpa/inet.h>
#include <linux/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/bridge.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/route.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace freeflow::cli {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<rtnl_link> Own(rtnl_link* link) { return {link, rtnl_link_put}; }
Owned<nl_addr> Own(nl_addr* address) { return {address, nl_addr_put}; }

// Null if there is no such link.
Owned<rtnl_link> GetLink(nl_sock* socket, const std::string& name) {
  rtnl_link* link = nullptr;
  rtnl_link_get_kernel(socket, 0, name.c_str(), &link);
  return Own(link);
}

int IndexOf(nl_sock* socket, const std::string& name) {
  const Owned<rtnl_link> link = GetLink(socket, name);
  return link ? rtnl_link_get_ifindex(link.get()) : 0;
}

Owned<nl_addr> Ipv4(uint32_t address, int prefix_length) {
  const uint32_t raw = htonl(address);
  Owned<nl_addr> result = Own(nl_addr_build(AF_INET, &raw, sizeof raw));
  nl_addr_set_prefixlen(result.get(), prefix_length);
  return result;
}

os::MaybeFailure Check(int result, const std::string& what) {
  if (result >= 0) return std::nullopt;
  return os::Failure{"cannot " + what + ": " + nl_geterror(result)};
}

}  // namespace

os::Result<Netlink> Netlink::Open() {
  std::shared_ptr<nl_sock> socket(nl_socket_alloc(), nl_socket_free);
  if (auto failure = Check(nl_connect(socket.get(), NETLINK_ROUTE), "open a netlink socket")) {
    return *failure;
  }
  return Netlink(std::move(socket));
}

os::MaybeFailure Netlink::AddBridge(const std::string& name) {
  return Check(rtnl_link_bridge_add(socket_.get(), name.c_str()), "create a bridge");
}

os::MaybeFailure Netlink::AddVeth(const std::string& name, const std::string& bridge,
                                  const std::string& peer, const std::array<uint8_t, 6>& peer_mac) {
  const Owned<rtnl_link> near{rtnl_link_veth_alloc(), rtnl_link_veth_release};
  const Owned<rtnl_link> far = Own(rtnl_link_veth_get_peer(near.get()));
  rtnl_link_set_name(near.get(), name.c_str());
  rtnl_link_set_master(near.get(), IndexOf(socket_.get(), bridge));
  rtnl_link_set_name(far.get(), peer.c_str());
  rtnl_link_set_ns_pid(far.get(), getpid());
  rtnl_link_set_addr(far.get(), Own(nl_addr_build(AF_LLC, peer_mac.data(), peer_mac.size())).get());
  return Check(rtnl_link_add(socket_.get(), near.get(), NLM_F_CREATE | NLM_F_EXCL),
               "add a veth pair to the tenant's bridge, which takes 1023");
}

void Netlink::DeleteIfPresent(const std::string& name) {
  if (const Owned<rtnl_link> link = GetLink(socket_.get(), name))
    rtnl_link_delete(socket_.get(), link.get());
}

os::MaybeFailure Netlink::SetUp(const std::string& name) {
  const Owned<rtnl_link> link = GetLink(socket_.get(), name);
  const Owned<rtnl_link> change = Own(rtnl_link_alloc());
  rtnl_link_set_flags(change.get(), IFF_UP);
  return Check(link ? rtnl_link_change(socket_.get(), link.get(), change.get(), 0) : -NLE_NODEV,
               "bring up " + name);
}

os::MaybeFailure Netlink::AwaitCarrier(const std::string& name) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (std::chrono::steady_clock::now() < deadline) {
    const Owned<rtnl_link> link = GetLink(socket_.get(), name);
    if (link && rtnl_link_get_operstate(link.get()) == IF_OPER_UP) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return os::Failure{"the link " + name + " did not come up"};
}

os::MaybeFailure Netlink::AddAddress(const std::string& name, uint32_t address, int prefix_length) {
  const Owned<rtnl_addr> entry{rtnl_addr_alloc(), rtnl_addr_put};
  rtnl_addr_set_ifindex(entry.get(), IndexOf(socket_.get(), name));
  rtnl_addr_set_local(entry.get(), Ipv4(address, prefix_length).get());
  return Check(rtnl_addr_add(socket_.get(), entry.get(), 0), "give " + name + " its address");
}

os::MaybeFailure Netlink::AddDefaultRoute(const std::string& name) {
  const Owned<rtnl_route> route{rtnl_route_alloc(), rtnl_route_put};
  rtnl_route_set_dst(route.get(), Ipv4(INADDR_ANY, 0).get());
  rtnl_route_set_scope(route.get(), RT_SCOPE_LINK);
  rtnl_nexthop* hop = rtnl_route_nh_alloc();  // the route takes it
  rtnl_route_nh_set_ifindex(hop, IndexOf(socket_.get(), name));
  rtnl_route_add_nexthop(route.get(), hop);
  return Check(rtnl_route_add(socket_.get(), route.get(), 0), "add a route");
}

}  // namespace freeflow::cli
