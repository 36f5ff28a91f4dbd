#include "ffr/net/netlink.h"

#include <arpa/inet.h>
#include <linux/if.h>
#include <netlink/msg.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/bridge.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/link/vxlan.h>
#include <netlink/route/route.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <thread>

// Its header has no C++ guard.
extern "C" {
#include <netlink/route/link/inet6.h>
}

namespace freeflow::net {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<rtnl_link> Own(rtnl_link* link) { return {link, rtnl_link_put}; }
Owned<nl_addr> Own(nl_addr* address) { return {address, nl_addr_put}; }

// Null if there is no such link.
Owned<rtnl_link> GetLink(nl_sock* socket, const std::string& name, int index = 0) {
  rtnl_link* link = nullptr;
  rtnl_link_get_kernel(socket, index, name.empty() ? nullptr : name.c_str(), &link);
  return Own(link);
}

int IndexOf(nl_sock* socket, const std::string& name) {
  const Owned<rtnl_link> link = GetLink(socket, name);
  return link ? rtnl_link_get_ifindex(link.get()) : 0;
}

Owned<nl_addr> AddressOf(const Gid& address) {
  return Own(address.IsIpv4() ? nl_addr_build(AF_INET, &address.bytes[12], 4)
                              : nl_addr_build(AF_INET6, address.bytes.data(), 16));
}

Owned<nl_addr> AddressOf(const ffo::Prefix& prefix) {
  Owned<nl_addr> result = AddressOf(prefix.address);
  nl_addr_set_prefixlen(result.get(), prefix.length);
  return result;
}

Owned<nl_addr> AddressOf(const Mac& mac) {
  return Own(nl_addr_build(AF_LLC, mac.data(), mac.size()));
}

Result<> Check(int result, const std::string& what) {
  if (result >= 0) return {};
  return Failure{"cannot " + what + ": " + nl_geterror(result), result == -NLE_EXIST ? EEXIST : 0};
}

int Change(nl_sock* socket, const std::string& name, const std::function<void(rtnl_link*)>& set) {
  const Owned<rtnl_link> link = GetLink(socket, name);
  const Owned<rtnl_link> change = Own(rtnl_link_alloc());
  set(change.get());
  return link ? rtnl_link_change(socket, link.get(), change.get(), 0) : -NLE_NODEV;
}

}  // namespace

Result<Netlink> Netlink::Open() {
  std::shared_ptr<nl_sock> socket(nl_socket_alloc(), nl_socket_free);
  RETURN_IF_ERROR(Check(nl_connect(socket.get(), NETLINK_ROUTE), "open a netlink socket"));
  return Netlink(std::move(socket));
}

Result<> Netlink::AddBridge(const std::string& name) {
  return Check(rtnl_link_bridge_add(socket_.get(), name.c_str()), "create a bridge");
}

Result<> Netlink::AddVeth(const std::string& name, const std::string& peer, const Mac& peer_mac,
                          uint32_t mtu) {
  const Owned<rtnl_link> near{rtnl_link_veth_alloc(), rtnl_link_veth_release};
  const Owned<rtnl_link> far = Own(rtnl_link_veth_get_peer(near.get()));
  rtnl_link_set_name(near.get(), name.c_str());
  rtnl_link_set_master(near.get(), IndexOf(socket_.get(), kBridge));
  rtnl_link_set_name(far.get(), peer.c_str());
  rtnl_link_set_ns_pid(far.get(), getpid());
  rtnl_link_set_addr(far.get(), AddressOf(peer_mac).get());
  for (rtnl_link* end : {near.get(), far.get()}) rtnl_link_set_mtu(end, mtu);
  return Check(rtnl_link_add(socket_.get(), near.get(), NLM_F_CREATE | NLM_F_EXCL),
               "add a veth pair to the tenant's bridge, which takes 1023");
}

Result<> Netlink::AddVxlan(const Vxlan& vxlan) {
  const Owned<rtnl_link> link = Own(rtnl_link_vxlan_alloc());
  rtnl_link_set_name(link.get(), vxlan.name.c_str());
  rtnl_link_set_ns_fd(link.get(), vxlan.network);
  rtnl_link_set_mtu(link.get(), vxlan.mtu);
  rtnl_link_vxlan_set_id(link.get(), vxlan.vni);
  rtnl_link_vxlan_set_local(link.get(), AddressOf(vxlan.local.address).get());
  rtnl_link_vxlan_set_port(link.get(), vxlan.local.port);
  rtnl_link_vxlan_set_learning(link.get(), vxlan.learns);
  return Check(rtnl_link_add(socket_.get(), link.get(), NLM_F_CREATE | NLM_F_EXCL),
               "create a VXLAN device");
}

// libnl's own neighbour messages have no port, and no address in this family.
Result<> Netlink::SetFlooding(const std::string& vxlan, const VxlanEnd& to, bool wanted) {
  ndmsg header{.ndm_family = AF_BRIDGE,
               .ndm_ifindex = IndexOf(socket_.get(), vxlan),
               .ndm_state = NUD_PERMANENT,
               .ndm_flags = NTF_SELF};
  nl_msg* message = wanted ? nlmsg_alloc_simple(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_APPEND)
                           : nlmsg_alloc_simple(RTM_DELNEIGH, 0);
  nlmsg_append(message, &header, sizeof header, NLMSG_ALIGNTO);
  nla_put_addr(message, NDA_LLADDR, AddressOf(Mac{}).get());
  nla_put_addr(message, NDA_DST, AddressOf(to.address).get());
  nla_put_u16(message, NDA_PORT, htons(to.port));
  return Check(nl_send_sync(socket_.get(), message),
               "tell the VXLAN device of a host");  // it frees the message
}

void Netlink::DeleteIfPresent(const std::string& name) {
  if (const Owned<rtnl_link> link = GetLink(socket_.get(), name))
    rtnl_link_delete(socket_.get(), link.get());
}

Result<> Netlink::SetUp(const std::string& name, const std::string& bridge) {
  return Check(Change(socket_.get(), name,
                      [&](rtnl_link* link) {
                        rtnl_link_set_flags(link, IFF_UP);
                        if (!bridge.empty())
                          rtnl_link_set_master(link, IndexOf(socket_.get(), bridge));
                      }),
               "bring up " + name);
}

Result<> Netlink::SetDown(const std::string& name, const std::string& bridge) {
  return Check(Change(socket_.get(), name,
                      [&](rtnl_link* link) {
                        rtnl_link_unset_flags(link, IFF_UP);
                        if (!bridge.empty())
                          rtnl_link_set_master(link, IndexOf(socket_.get(), bridge));
                      }),
               "take down " + name);
}

Result<> Netlink::HandOver(const std::string& name, int network) {
  return Check(
      Change(socket_.get(), name, [&](rtnl_link* link) { rtnl_link_set_ns_fd(link, network); }),
      "move " + name);
}

Result<> Netlink::Rename(const std::string& name, const std::string& new_name) {
  std::ignore = SetDown(name);
  return Check(Change(socket_.get(), name,
                      [&](rtnl_link* link) { rtnl_link_set_name(link, new_name.c_str()); }),
               "rename " + name);
}

Result<> Netlink::SetMtu(const std::string& name, uint32_t mtu) {
  return Check(Change(socket_.get(), name, [&](rtnl_link* link) { rtnl_link_set_mtu(link, mtu); }),
               "change the MTU of " + name);
}

Result<> Netlink::SetMac(const std::string& name, const Mac& mac) {
  return Check(Change(socket_.get(), name,
                      [&](rtnl_link* link) { rtnl_link_set_addr(link, AddressOf(mac).get()); }),
               "change the MAC address of " + name);
}

void Netlink::GoWithoutLinkLocal(const std::string& name) {
  Change(socket_.get(), name,
         [](rtnl_link* link) { rtnl_link_inet6_set_addr_gen_mode(link, IN6_ADDR_GEN_MODE_NONE); });
}

Result<> Netlink::AwaitCarrier(const std::string& name) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (std::chrono::steady_clock::now() < deadline) {
    const Owned<rtnl_link> link = GetLink(socket_.get(), name);
    if (link && rtnl_link_get_operstate(link.get()) == IF_OPER_UP) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return Failure{"the link " + name + " did not come up"};
}

Result<> Netlink::AddAddress(const std::string& name, const ffo::Prefix& address, uint32_t metric) {
  const int index = IndexOf(socket_.get(), name);
  const Owned<rtnl_addr> entry{rtnl_addr_alloc(), rtnl_addr_put};
  rtnl_addr_set_ifindex(entry.get(), index);
  rtnl_addr_set_local(entry.get(), AddressOf(address).get());
  // The orchestrator has made sure that it is free.
  if (!address.address.IsIpv4()) rtnl_addr_set_flags(entry.get(), IFA_F_NODAD);
  RETURN_IF_ERROR(Check(rtnl_addr_add(socket_.get(), entry.get(), 0),
                        "give " + name + " the address " + address.Format()));

  const Owned<rtnl_route> route{rtnl_route_alloc(), rtnl_route_put};
  rtnl_route_set_dst(
      route.get(),
      AddressOf(ffo::Prefix{address.address.IsIpv4() ? Gid::FromIpv4(0) : Gid{}}).get());
  rtnl_route_set_priority(route.get(), metric);
  rtnl_route_set_scope(route.get(), RT_SCOPE_LINK);
  rtnl_nexthop* hop = rtnl_route_nh_alloc();  // the route takes it
  rtnl_route_nh_set_ifindex(hop, index);
  rtnl_route_add_nexthop(route.get(), hop);
  return Check(rtnl_route_add(socket_.get(), route.get(), 0), "add a route");
}

uint32_t MtuAt(const Gid& address) {
  uint32_t mtu = 1500;
  const Owned<nl_sock> socket{nl_socket_alloc(), nl_socket_free};
  nl_cache* addresses = nullptr;
  if (nl_connect(socket.get(), NETLINK_ROUTE) < 0 ||
      rtnl_addr_alloc_cache(socket.get(), &addresses) < 0)
    return mtu;
  for (nl_object* next = nl_cache_get_first(addresses); next != nullptr;
       next = nl_cache_get_next(next)) {
    auto* entry = reinterpret_cast<rtnl_addr*>(next);
    const Owned<nl_addr> local = Own(nl_addr_clone(rtnl_addr_get_local(entry)));
    nl_addr_set_prefixlen(local.get(), 32);
    if (nl_addr_cmp(local.get(), AddressOf(ffo::Prefix{address, 32}).get()) != 0) continue;
    if (const Owned<rtnl_link> link = GetLink(socket.get(), "", rtnl_addr_get_ifindex(entry)))
      mtu = rtnl_link_get_mtu(link.get());
  }
  nl_cache_free(addresses);
  return mtu;
}

}  // namespace freeflow::net
