#include "ffo/base/host/listen_address.h"

#include <arpa/inet.h>

#include <charconv>

#include "ffo/base/names/names.h"

namespace freeflow::admin {
namespace {

bool IsNumeric(const std::string& host) {
  in6_addr address{};
  if (!host.starts_with('[') || !host.ends_with(']'))
    return inet_pton(AF_INET, host.c_str(), &address) == 1;
  return inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address) == 1;
}

}  // namespace

Result<ListenAddress> ListenAddress::Parse(const std::string& text) {
  const Failure malformed{ffo::Quoted(text) +
                          " is no address and port; write it as 127.0.0.1:9470 or [::1]:9470"};
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) return malformed;
  ListenAddress address{text.substr(0, colon)};
  if (address.host.empty()) address.host = "0.0.0.0";
  if (address.host == "localhost") address.host = "127.0.0.1";
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data() + colon + 1, end, address.port).ptr != end || address.port == 0 ||
      !IsNumeric(address.host))
    return malformed;
  return address;
}

}  // namespace freeflow::admin
