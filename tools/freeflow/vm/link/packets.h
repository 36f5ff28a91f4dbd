// The packets of core/abi/control.h, as the strings that frames carry.
#pragma once

#include <cstring>
#include <optional>
#include <span>
#include <string>

#include "core/abi/control.h"

namespace freeflow::vm {

template <typename Plain>
std::string_view BytesOf(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string PacketOf(const abi::Request& request,
                            std::span<const abi::Extent> extents = {}) {
  std::string packet(
      BytesOf(abi::RequestHeader{abi::kProtocolVersion, static_cast<uint16_t>(request.index()),
                                 static_cast<uint32_t>(extents.size())}));
  std::visit([&](const auto& body) { packet += BytesOf(body); }, request);
  for (const abi::Extent& extent : extents) packet += BytesOf(extent);
  return packet;
}

// Of an abi::Reply or an abi::ObjectList.
inline bool IsSuccess(std::string_view reply) { return reply.starts_with(BytesOf(int32_t{0})); }

// The channel whose writing end comes with that request.
inline std::optional<ChannelHandle> NewChannelOf(const abi::Request& request) {
  if (const auto* created = std::get_if<abi::CreateChannel>(&request)) return created->channel;
  if (const auto* connected = std::get_if<abi::ConnectChannel>(&request)) return connected->channel;
  return std::nullopt;
}

}  // namespace freeflow::vm
