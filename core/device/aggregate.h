// An aggregate is all the traffic that one container posts on one rail for one peer address, in one
// direction. Bottlenecks beyond the sender's port are divided among these (core/shares/).
#pragma once

#include <array>
#include <deque>
#include <optional>

#include "core/host/peer_message.h"
#include "core/sched/scheduling_policy.h"
#include "core/sched/stopwatch.h"
#include "core/sched/token_bucket.h"

namespace freeflow {

struct Aggregate {
  // With less at the NIC, the network is not what holds it back.
  static constexpr uint64_t kBacklogBytes = 16 * 1024;
  // At the line's rate, such a message fills a switch's queue to about where marking begins.
  static constexpr uint64_t kBurstBytes = 256 * 1024;

  // With one venue.
  struct Dealings {
    std::optional<NodeId> arbiter;  // while it has a claim there
    peer::Allowance allowance;
    Time heard_at{};
    Time claimed_at{};
    uint64_t claimed_bits = 0;
  };

  // The data path keeps these.
  uint64_t bytes_in_flight = 0;
  uint64_t delivered_bytes = 0;
  Time delivered_at{};
  Duration delay{};  // of the last batch
  bool is_bursty = false;
  uint32_t delivered_in_delay = 0;  // while that batch was under way
  Time dry_since = kNever;          // while it is watched, and has no backlog
  Duration dry_time{};              // until then, since the last review
  Time watch_from{};                // kNever while it is watched
  TokenBucket cap;
  std::deque<FlowId> waiting;  // for the cap
  Stopwatch waited;

  uint64_t id = 0;
  IngressLimit ingress;
  Hindrance cause{};  // of the cap
  bool has_rivals = false;
  std::array<Dealings, 2> dealings;

  // As of the last review.
  uint64_t bits = 0;  // as it claims them
  uint64_t recent_bits = 0;
  double mean_bits = 0;
  double backlog_part = 0;  // of the time, smoothed
  uint64_t reviewed_bytes = 0;
  bool has_paused = false;
  Time pauses_until{};  // it has lately run dry with no cap's doing, and gone on
  uint64_t measured_bytes = 0;
  Time measured_at{};
  Time reviewed_at{};
  Duration waited_before{};
  Duration throttled_before{};
  std::optional<Hindrance> hindrance;
  Time hindered_at{};
};

struct AggregatePair {
  Aggregate written;  // by WRITEs and SENDs
  Aggregate read;
  bool is_paced = false;     // either has a cap or rivals
  Time release_at = kNever;  // these two are CapPacer's
  uint64_t timer = 0;

  ContainerId container{};
  RailId rail{};
  Gid peer;
  bool is_local = false;  // the peer was on this host when this was made
};

}  // namespace freeflow
