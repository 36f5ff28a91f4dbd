#include "core/host/request_parser.h"

#include <cerrno>
#include <cstring>
#include <optional>
#include <type_traits>

namespace freeflow {
namespace {

template <typename T>
bool Take(std::span<const std::byte>& bytes, T& value) {
  static_assert(std::has_unique_object_representations_v<T>, "wire structures have no padding");
  if (bytes.size() < sizeof value) return false;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return true;
}

template <size_t kKind = 0>
bool TakeBody(std::span<const std::byte>& bytes, size_t kind, abi::Request& request) {
  if constexpr (kKind == std::variant_size_v<abi::Request>) {
    return false;
  } else {
    if (kind == kKind) return Take(bytes, request.emplace<kKind>());
    return TakeBody<kKind + 1>(bytes, kind, request);
  }
}

}  // namespace

Result<ParsedRequest, Refusal> ParseRequest(std::span<const std::byte> packet) {
  constexpr Refusal kMalformed{EPROTO, "malformed request; only libffl.so may use this socket"};
  abi::RequestHeader header{};
  if (!Take(packet, header)) return kMalformed;
  if (header.version != abi::kProtocolVersion) {
    return Refusal{EPROTONOSUPPORT,
                   "libffl.so and the router speak different protocol versions; run "
                   "`freeflow down`, then start both from one installation"};
  }
  ParsedRequest parsed;
  if (!TakeBody(packet, header.kind, parsed.request) || header.extent_count > abi::kMaxExtents ||
      packet.size() != header.extent_count * sizeof(abi::Extent)) {
    return kMalformed;
  }
  parsed.extents.resize(header.extent_count);
  for (abi::Extent& extent : parsed.extents) Take(packet, extent);
  return parsed;
}

}  // namespace freeflow
