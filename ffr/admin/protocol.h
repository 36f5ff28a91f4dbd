// The admin protocol between the `freeflow` command and the router.
//
// Each packet on the host's socket is one JSON object with a `version`. A request has an `op`; its
// reply has an `error` or these fields:
//
//   status     {after}                    -> {pid, nic, mode, realtime, flags, peers: [...],
//                                             containers: [...], more}
//   configure  {mode, realtime}           -> {}
//   stop       {}                         -> {}
//   join       {id, name, tenant, address, interface, own_network}
//                                         -> {} or {needs_network: true}
//
// `join` makes a container that lasts as long as the connection. With `own_network`, the reply
// carries the namespaces of the tenant's network. If the tenant has none, the router asks for one,
// and the next `join` carries its descriptors. Of two that race, the first wins.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ffr/os/result.h"

namespace freeflow::admin {

inline constexpr int kProtocolVersion = 1;
inline constexpr size_t kMaxPacketBytes = size_t{200} * 1024;
inline constexpr size_t kContainersPerStatus = 64;
inline constexpr size_t kContainerIdLength = 32;

enum class Mode : uint8_t { kAdaptive, kFastpath, kLowCpu };
inline constexpr std::array<std::string_view, 3> kModeNames = {"adaptive", "fastpath", "lowcpu"};
std::optional<Mode> ParseMode(std::string_view name);

inline bool IsContainerId(std::string_view text) {
  return text.size() == kContainerIdLength &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// `kind` is such as "tenant".
os::MaybeFailure CheckName(std::string_view kind, std::string_view name);

// An IPv4 address in host byte order.
std::optional<uint32_t> ParseIpv4(const std::string& text);
std::string FormatIpv4(uint32_t address);

}  // namespace freeflow::admin
