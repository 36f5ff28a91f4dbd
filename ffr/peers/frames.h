// Between the bytes of wire.proto's frames and what they mean.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/peer_message.h"

namespace freeflow::router {

inline constexpr uint32_t kPeerProtocolVersion = 1;

struct Claim {
  TenantId tenant{};
  Gid address;
  bool held = true;
};

struct Hello {
  uint32_t version = kPeerProtocolVersion;
  NodeId node{};
  uint64_t run = 0;
  nic::Address port;
  std::vector<Claim> claims;
};

using Frame = std::variant<Hello, Claim, peer::Message>;

std::string Encode(const Frame& frame);
// None if it is malformed, or of an unknown kind.
std::optional<Frame> Decode(std::string_view bytes);

}  // namespace freeflow::router
