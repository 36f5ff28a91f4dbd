// The admin protocol between the `freeflow` command and the router.
//
// Each packet on the router's socket is one JSON object with a `version`. A request has an `op`;
// its reply has an `error` or these fields:
//
//   status       {from}           -> {name, pid, nic, mode, ..., peers, containers: [...], next}
//   connections  {from}           -> {connections: [...], next}
//   configure    {mode, realtime} -> {}
//   stop         {}               -> {}
//   join         {id, claim, name, tenant, addresses, interface, own_network, vni}
//                                 -> {mtu, warning}, {needs_network: true} or {not_yet: why}
//   readdress    {addresses, interface} -> {}
//   cut_off      {from}           -> {addresses: [...], next}
//   attach       {id}             -> {} or {not_yet: why}
//   migrate      {tenant, name, to, ...} -> {id}
//   migration    {id}             -> {steps: [...], result}
//   tunnel       {to}             -> {}, and then packets to and from `freeflow adopt` on that host
//   hand_over    {force, soft}    -> {}, and then ffr/handover_link.h
//
// A list goes on while there is a `next`, which is the `from` of the next request. With `host`,
// which is a peer's address, a request for a list or about a migration is passed on.
//
// `join` makes a container that lasts as long as the connection. The caller has its name and
// addresses from the orchestrator. With `own_network`, the reply carries the namespaces of the
// tenant's network. If the tenant has none, the router asks for one, and the next `join` carries
// its descriptors. Of two that race, the first wins.
//
// `cut_off` lists the containers with which the caller's may exchange no IP. The router sends the
// event `filter` when that list may have changed for another reason than a newcomer.
//
// `attach` says that the record of that id (attachment.h) has come, changed or gone.
//
// A container's supervisor carries out its moves (core/move.h). The router sends it packets with an
// `event`: `migrate` with the order, and then how far the move has come (ffr/migrations.h). A
// `join` with `move` {id, from, travels} makes the target's end. These requests have no reply:
//
//   depart  {move: {id, to, travels}}     report  {id, step} or {id, result}
//   cancel  {why}                         decide  {moved}
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ffr/os/result.h"

namespace freeflow::admin {

inline constexpr int kOomScoreOfDaemons = -999;

inline constexpr int kProtocolVersion = 1;
inline constexpr size_t kMaxPacketBytes = size_t{200} * 1024;
inline constexpr size_t kItemsPerReply = 64;
inline constexpr size_t kMaxTunnelPacketBytes = size_t{48} * 1024;
inline constexpr size_t kContainerIdLength = 32;

enum class Mode : uint8_t { kAdaptive, kFastpath, kLowCpu };
inline constexpr std::array<std::string_view, 3> kModeNames = {"adaptive", "fastpath", "lowcpu"};
std::optional<Mode> ParseMode(std::string_view name);

// Of why a restart or a migration was aborted.
inline bool IsWorthRetrying(std::string_view why) { return why.ends_with("; try again"); }

inline bool IsContainerId(std::string_view text) {
  return text.size() == kContainerIdLength &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace freeflow::admin
