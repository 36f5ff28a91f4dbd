#include "tools/freeflow/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <charconv>

#include "ffr/admin/protocol.h"

namespace freeflow::cli {
namespace {

constexpr int kDefaultPrefixLength = 16;

}  // namespace

os::Result<InterfaceAddress> ParseContainerAddress(const std::string& text) {
  const size_t slash = text.find('/');
  const std::optional<uint32_t> address = admin::ParseIpv4(text.substr(0, slash));
  int length = kDefaultPrefixLength;
  const char* end = text.data() + text.size();
  const bool has_length = slash != std::string::npos;
  if (!address ||
      (has_length && (slash + 1 == text.size() ||
                      std::from_chars(text.data() + slash + 1, end, length).ptr != end ||
                      length < 1 || length > 32))) {
    return os::Failure{"--ip " + text +
                       " is not an IPv4 address; write it as 10.0.0.1 or 10.0.0.1/24"};
  }
  const uint32_t first_byte = *address >> 24;
  const uint32_t host_mask = length >= 31 ? 0 : UINT32_MAX >> length;
  if (first_byte == 0 || first_byte == IN_LOOPBACKNET || first_byte >= 224 ||
      (host_mask != 0 && (*address & host_mask) == host_mask)) {
    return os::Failure{"--ip " + text +
                       " is a loopback, multicast, broadcast or reserved address; "
                       "use one such as 10.0.0.1"};
  }
  return InterfaceAddress{*address, length, "eth0"};
}

InterfaceAddress HostAddress() {
  InterfaceAddress chosen{.address = INADDR_LOOPBACK, .interface = "lo"};
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return chosen;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) {
      continue;
    }
    chosen.address = ntohl(reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr);
    chosen.interface = entry->ifa_name;
    break;
  }
  freeifaddrs(list);
  return chosen;
}

}  // namespace freeflow::cli
