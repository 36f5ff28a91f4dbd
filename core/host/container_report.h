// What a shard can tell about a container.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/host/peer_message.h"
#include "core/types/clock.h"

namespace freeflow {

struct Usage {
  uint32_t contexts = 0;
  uint32_t pds = 0;
  uint32_t regions = 0;
  uint32_t channels = 0;
  uint32_t cqs = 0;
  uint32_t qps = 0;
  uint32_t srqs = 0;
  uint32_t windows = 0;
  uint32_t memberships = 0;
  uint64_t registered_bytes = 0;
  uint32_t cm_ids = 0;
  uint32_t cm_listeners = 0;
  bool operator==(const Usage&) const = default;
};

struct Traffic {
  uint64_t requests = 0;       // handed to the NIC
  uint64_t bytes = 0;          // of those requests; a READ counts for the reader
  uint64_t errors = 0;         // failed completions, not counting flushed ones
  uint64_t denials = 0;        // connections and datagrams that the rules stopped
  uint64_t fetched_bytes = 0;  // the part of `bytes` that READs have brought

  // What others have asked of it.
  uint64_t peer_requests = 0;
  uint64_t received_bytes = 0;
  uint64_t served_bytes = 0;  // to their READs

  static constexpr std::array kCounters = {&Traffic::requests,       &Traffic::bytes,
                                           &Traffic::errors,         &Traffic::denials,
                                           &Traffic::fetched_bytes,  &Traffic::peer_requests,
                                           &Traffic::received_bytes, &Traffic::served_bytes};

  Traffic& operator+=(const Traffic& other) {
    for (const auto counter : kCounters) this->*counter += other.*counter;
    return *this;
  }
  Traffic& operator-=(const Traffic& other) {
    for (const auto counter : kCounters) this->*counter -= other.*counter;
    return *this;
  }

  uint64_t bytes_out() const { return bytes - fetched_bytes + served_bytes; }
  uint64_t bytes_in() const { return received_bytes + fetched_bytes; }
};

// Failed completions, flushed ones too, by `enum ibv_wc_status`. The last counts any later status.
using Failures = std::array<uint64_t, 23>;

// As `enum ibv_wc_status` has them. Those of InfiniBand's reliable datagrams have no name here.
inline constexpr std::array<const char*, Failures().size()> kStatusNames = {
    nullptr,         "loc_len_err",      "loc_qp_op_err",  nullptr,
    "loc_prot_err",  "wr_flush_err",     "mw_bind_err",    nullptr,
    nullptr,         "rem_inv_req_err",  "rem_access_err", "rem_op_err",
    "retry_exc_err", "rnr_retry_exc_err"};

// How long QPs with work have waited for their turns.
struct Waits {
  static constexpr std::array<Duration, 7> kBounds = {
      Duration(1'000),      Duration(10'000),      Duration(100'000),      Duration(1'000'000),
      Duration(10'000'000), Duration(100'000'000), Duration(1'000'000'000)};

  // Each has those up to its bound that are in none before it.
  std::array<uint64_t, kBounds.size() + 1> counts{};
  Duration sum{};

  void Add(Duration wait) {
    size_t bucket = 0;
    while (bucket < kBounds.size() && wait > kBounds[bucket]) ++bucket;
    ++counts[bucket];
    sum += wait;
  }
};

// For how long each has held its work back.
using Hindrances = std::array<Duration, kHindranceNames.size()>;

// What a container's libraries say that they have carried on the direct path.
struct SelfReported {
  uint64_t requests = 0;
  uint64_t bytes = 0;

  SelfReported& operator+=(const SelfReported& other) {
    requests += other.requests;
    bytes += other.bytes;
    return *this;
  }
};

// Which path a QP's requests take, and why.
enum class Datapath : uint8_t {
  kDirect,
  kByPolicy,
  kByNic,
  kByType,
  kByLibrary,
  kUnconnected,
  kByDistance,
  kByPeer,
  kByConfinement,
  kByMachine,
  kLent,
  kLentButForSrq,
};
inline constexpr std::array kDatapathReasons = {
    "both ends are direct",
    "its policy is routed",
    "its NIC has no direct path",
    "only RC goes direct",
    "it was created without that path",
    "it is not connected",
    "its peer is on another host",
    "its peer is routed",
    "its processes are not confined",
    "a virtual machine has no direct path",
    "its library has the card's queues",
    "its SRQ's receives are routed",
};
constexpr bool IsDirect(Datapath path) {
  return path == Datapath::kDirect || path >= Datapath::kLent;
}

struct ContainerReport {
  Usage usage;
  Traffic traffic;
  Failures failures{};
  Waits waits;
  Duration throttled{};       // by its own limits and those of its QPs
  uint64_t memory_bytes = 0;  // as its quota counts them
  Hindrances hindered{};
  bool waits_for_turn = false;  // now
  SelfReported self_reported;
};

// A container's, as far as its port counters have it. They lag by up to one TrafficReport.
using TrafficByRail = std::array<Traffic, kMaxRails>;

struct RailReport {
  bool port_is_up = false;
  Traffic traffic;
};

struct TenantReport {
  Limit limit;  // this node's part
  Duration throttled{};
};

// A QP that has been given a peer.
struct ConnectionReport {
  ContainerId container{};
  peer::Connection names;
  QpType type{};
  QpState state{};
  PhysicalQpn physical{};
  std::optional<NodeId> peer_node;
  std::optional<PhysicalQpn> peer_physical;  // once both ends have agreed
  std::optional<uint16_t> port;              // the listener's, if RDMA-CM made it
  bool outside = false;                      // the peer runs no FreeFlow
  uint64_t bytes = 0;                        // of this QP's requests
  RailId rail{};
  Datapath datapath{};
  SelfReported self_reported;
};

}  // namespace freeflow
