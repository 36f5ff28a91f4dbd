// Between the bytes of wire.proto's frames and what they mean.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "core/peer_message.h"

namespace freeflow::router {

inline constexpr uint32_t kPeerProtocolVersion = 1;

enum class Purpose : uint8_t { kControl, kData };

struct Relayed {
  uint64_t id = 0;
  bool is_answer = false;
  std::string json;
};

struct Hello {
  uint32_t version = kPeerProtocolVersion;
  NodeId node{};
  uint64_t run = 0;
  nic::Address port;
  bool soft = false;
  Purpose purpose = Purpose::kControl;
  uint64_t generation = 0;
};

using Frame = std::variant<Hello, Relayed, peer::Message>;

std::string Encode(const Frame& frame);
// None if it is malformed, or of an unknown kind.
std::optional<Frame> Decode(std::string_view bytes);

}  // namespace freeflow::router
