// A node is named by the IPv4 address and TCP port where its router listens.
#pragma once

#include <netinet/in.h>

#include <string>

#include "core/ids.h"
#include "ffr/os/result.h"

namespace freeflow::router {

inline constexpr uint16_t kDefaultPeerPort = 7460;

// "ADDR" or "ADDR:PORT".
os::Result<NodeId> ParseNode(const std::string& text);
std::string FormatNode(NodeId node);
sockaddr_in SocketAddressOf(NodeId node);
NodeId NodeAt(const sockaddr_in& address);

}  // namespace freeflow::router
