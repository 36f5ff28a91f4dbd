// A node is named by the IPv4 address and TCP port where its router listens.
#pragma once

#include <netinet/in.h>

#include <string>

#include "core/types/ids.h"
#include "core/types/result.h"

namespace freeflow::ffo {

inline constexpr uint16_t kDefaultPeerPort = 7460;
// A host that is in no cluster.
inline constexpr NodeId kLoneNode{1};
inline constexpr size_t kMaxHosts = 512;
inline constexpr uint32_t kMaxShards = 16;  // of a router

// "ADDR" or "ADDR:PORT".
Result<NodeId> ParseNode(const std::string& text);
std::string FormatNode(NodeId node);
sockaddr_in SocketAddressOf(NodeId node);
NodeId NodeAt(const sockaddr_in& address);

inline Gid AddressOf(NodeId node) { return Gid::FromIpv4(Raw(node) >> 16); }
inline uint16_t PortOf(NodeId node) { return Raw(node) & UINT16_MAX; }

// The shards of one router know each other by these. Other hosts know only the router.
inline NodeId ShardNode(NodeId host, uint32_t shard) {
  return NodeId{Raw(host) | uint64_t{shard} << 48};
}
inline NodeId HostOf(NodeId node) { return NodeId{Raw(node) << 16 >> 16}; }
inline uint32_t ShardOf(NodeId node) { return Raw(node) >> 48; }

}  // namespace freeflow::ffo
