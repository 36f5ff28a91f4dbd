#include "tools/freeflow/host/address.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>

#include <cstring>

#include "ffo/base/names/names.h"

namespace freeflow::cli {
namespace {

// Null if there is none. An IPv6 address goes with the IPv4 one's interface.
const InterfaceAddress* Choose(const std::vector<InterfaceAddress>& all, bool ipv4,
                               const std::optional<Gid>& current, const InterfaceAddress* partner) {
  const InterfaceAddress* first = nullptr;
  for (const InterfaceAddress& found : all) {
    if (found.address == current) return &found;
    if (first == nullptr && found.up && found.address.IsIpv4() == ipv4 &&
        (partner == nullptr || partner->interface == found.interface))
      first = &found;
  }
  return first;
}

}  // namespace

std::vector<InterfaceAddress> ListAddresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  std::vector<InterfaceAddress> all;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    Gid address;
    if (family == AF_INET)
      address = Gid::FromIpv4(
          ntohl(reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr));
    if (family == AF_INET6)
      std::memcpy(address.bytes.data(),
                  &reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr)->sin6_addr,
                  sizeof address);
    if (ffo::Prefix{address, 32}.SuitsAContainer())
      all.push_back(
          {address, entry->ifa_name, (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP});
  }
  freeifaddrs(list);
  return all;
}

Result<ffo::Prefix> ParseContainerAddress(const std::string& text) {
  if (text == "auto") return ffo::Prefix{};
  const std::optional<ffo::Prefix> prefix = ffo::Prefix::Parse(text, 0);
  if (prefix && prefix->address != Gid{} && !text.ends_with("/0")) return *prefix;
  return Failure{
      "--ip " + ffo::Quoted(text) +
      " is not an IPv4 address or an IPv6 one; write it as 10.0.0.1, 10.0.0.1/24, fd00::1 or auto"};
}

NetworkIdentity SurveyAddresses(const NetworkIdentity& current) {
  const std::optional<Gid>& before = current.addresses.ipv4;
  // No list has the other addresses of loopback, by which hosts on one machine are told apart.
  if (before && ffo::IsLoopback(*before) && before != ffo::kLoopback)
    return {current.addresses, "lo"};
  const std::vector<InterfaceAddress> all = ListAddresses();
  const InterfaceAddress* ipv4 = Choose(all, true, before, nullptr);
  const InterfaceAddress* ipv6 = Choose(all, false, current.addresses.ipv6, ipv4);
  if (ipv4 == nullptr && ipv6 == nullptr)
    return current.interface.empty() ? NetworkIdentity{Addresses::Of(ffo::kLoopback), "lo"}
                                     : current;
  NetworkIdentity identity{.interface = (ipv4 != nullptr ? ipv4 : ipv6)->interface};
  for (const InterfaceAddress* found : {ipv4, ipv6}) {
    if (found != nullptr) identity.addresses.Set(found->address);
  }
  return identity;
}

os::UniqueFd WatchAddresses() {
  os::UniqueFd watch(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (watch.get() >= 0 &&
      bind(watch.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0)
    watch.Close();
  return watch;
}

bool TakeAddressNews(int watch) {
  bool any = false;
  while (recv(watch, nullptr, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS) any = true;
  return any;
}

}  // namespace freeflow::cli
