#include "ffo/base/names/node_address.h"

#include <arpa/inet.h>

#include <charconv>

#include "ffo/base/names/address_text.h"

namespace freeflow::ffo {

Result<NodeId> ParseNode(const std::string& text) {
  const size_t colon = text.find(':');
  const char* end = text.data() + text.size();
  uint16_t port = colon == std::string::npos ? kDefaultPeerPort : 0;
  in_addr host{};
  if (inet_pton(AF_INET, text.substr(0, colon).c_str(), &host) != 1 || host.s_addr == INADDR_ANY ||
      (port == 0 && std::from_chars(&text[colon] + 1, end, port).ptr != end) || port == 0) {
    return Failure{text + " is not a host's IPv4 address; write it as 192.0.2.1 or 192.0.2.1:7460"};
  }
  return NodeAt({AF_INET, htons(port), host});
}

std::string FormatNode(NodeId node) {
  return FormatAddress(AddressOf(node)) + ":" + std::to_string(PortOf(node));
}

sockaddr_in SocketAddressOf(NodeId node) {
  return {AF_INET, htons(PortOf(node)), {htonl(Raw(node) >> 16)}};
}

NodeId NodeAt(const sockaddr_in& address) {
  return NodeId{uint64_t{ntohl(address.sin_addr.s_addr)} << 16 | ntohs(address.sin_port)};
}

}  // namespace freeflow::ffo
