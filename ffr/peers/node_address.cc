#include "ffr/peers/node_address.h"

#include <charconv>

#include "ffr/admin/protocol.h"

namespace freeflow::router {

os::Result<NodeId> ParseNode(const std::string& text) {
  const size_t colon = text.find(':');
  const char* end = text.data() + text.size();
  uint16_t port = colon == std::string::npos ? kDefaultPeerPort : 0;
  const std::optional<uint32_t> host = admin::ParseIpv4(text.substr(0, colon));
  if (!host || *host == INADDR_ANY ||
      (port == 0 && std::from_chars(&text[colon] + 1, end, port).ptr != end) || port == 0) {
    return os::Failure{text +
                       " is not a host's IPv4 address; write it as 192.0.2.1 or 192.0.2.1:7460"};
  }
  return NodeAt({AF_INET, htons(port), {htonl(*host)}});
}

std::string FormatNode(NodeId node) {
  const sockaddr_in address = SocketAddressOf(node);
  return admin::FormatIpv4(ntohl(address.sin_addr.s_addr)) + ":" +
         std::to_string(ntohs(address.sin_port));
}

sockaddr_in SocketAddressOf(NodeId node) {
  return {AF_INET, htons(Raw(node) & UINT16_MAX), {htonl(Raw(node) >> 16)}};
}

NodeId NodeAt(const sockaddr_in& address) {
  return NodeId{uint64_t{ntohl(address.sin_addr.s_addr)} << 16 | ntohs(address.sin_port)};
}

}  // namespace freeflow::router
