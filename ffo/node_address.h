// A node is named by the IPv4 address and TCP port where its router listens.
#pragma once

#include <netinet/in.h>

#include <string>

#include "core/ids.h"
#include "ffr/os/result.h"

namespace freeflow::ffo {

inline constexpr uint16_t kDefaultPeerPort = 7460;
// A host that is in no cluster.
inline constexpr NodeId kLoneNode{1};
inline constexpr size_t kMaxHosts = 512;

// "ADDR" or "ADDR:PORT".
os::Result<NodeId> ParseNode(const std::string& text);
std::string FormatNode(NodeId node);
sockaddr_in SocketAddressOf(NodeId node);
NodeId NodeAt(const sockaddr_in& address);

inline Gid AddressOf(NodeId node) { return Gid::FromIpv4(Raw(node) >> 16); }
inline uint16_t PortOf(NodeId node) { return Raw(node) & UINT16_MAX; }

}  // namespace freeflow::ffo
