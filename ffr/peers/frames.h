// Between the bytes of wire.proto's frames and what they mean.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/host/peer_message.h"
#include "ffr/peers/host_ports.h"

namespace freeflow::router {

// It covers the frames of backends/soft/frame.h too.
inline constexpr uint32_t kPeerProtocolVersion = 2;

// Of a connection: control, or the data of a shard at each end.
struct Purpose {
  bool for_data = false;
  uint32_t own_shard = 0;
  uint32_t peer_shard = 0;

  Purpose AsPeerSeesIt() const { return {for_data, peer_shard, own_shard}; }
  auto operator<=>(const Purpose&) const = default;
};

struct Relayed {
  uint64_t id = 0;
  bool is_answer = false;
  std::string json;
};

// A migration::Message, or part of one.
struct MigrationPart {
  static constexpr uint32_t kMigrated = 100;  // the arbiter has said so

  uint64_t id = 0;
  uint32_t kind = 0;
  std::string bytes;
  bool more = false;
};

struct TunnelPart {
  enum class Kind : uint8_t { kOpen, kData, kClose };

  uint64_t id = 0;
  bool from_opener = false;
  Kind kind{};
  std::string bytes;
};

struct Hello {
  uint32_t version = kPeerProtocolVersion;
  NodeId node{};
  uint64_t run = 0;
  HostPorts ports;
  bool soft = false;
  Purpose purpose;
  uint64_t generation = 0;
  bool allows_plaintext = false;
};

using Frame = std::variant<Hello, Relayed, peer::Message, MigrationPart, TunnelPart>;

std::string Encode(const Frame& frame);
// None if it is malformed, or of an unknown kind.
std::optional<Frame> Decode(std::string_view bytes);

}  // namespace freeflow::router
