// What cores tell each other. The caller carries these, in order, between nodes
// that have authenticated each other, and says when some may have been lost (Shard::SetReachable).
// The core trusts a node no further than the QPs it hosts.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "core/nic/nic.h"
#include "core/sched/terms.h"
#include "core/types/cm_terms.h"
#include "core/types/ids.h"

namespace freeflow::peer {

struct QpName {
  Gid address;
  VirtualQpn qpn{};
  bool operator==(const QpName&) const = default;
};

// A connection in virtual terms, as the message's sender sees it.
struct Connection {
  TenantId tenant{};
  QpName from;
  QpName to;
};

// Names a PD to other nodes. A node never uses one twice.
enum class DomainId : uint64_t {};

// One end of a connection in physical terms.
struct End {
  nic::Address address;
  PhysicalQpn qpn{};
  DomainId domain{};
  uint64_t nonce = 0;  // new each time the virtual QP starts to connect
  RailId rail{};
  bool operator==(const End&) const = default;
};

// What an end offers for the direct path. It never leaves the host.
struct DirectEnd {
  bool is_willing = false;
  // Once the other end is known to be willing too.
  uint64_t exported = 0;
  uint32_t inlet = 0;
  bool operator==(const DirectEnd&) const = default;
};

// "My QP names yours as its peer. This is its physical end."
struct Handshake {
  Connection connection;
  End end;
  std::optional<uint64_t> receiving_from;  // the nonce of your end, once my NIC takes its traffic
  bool wants_answer = false;
  bool retries_for_ever = false;  // my sends wait for a receive, however late it is
  bool resumes = false;           // after a Pause
  IngressLimit ingress;           // of my container
  DirectEnd direct;
};

// "That end is gone."
struct Unlink {
  Connection connection;
  uint64_t nonce = 0;
  bool severed = false;  // "and yours must fail: the rules forbid it, or my address has gone"
};

// "One of us is migrating, and this is how far my end has come to rest"
// (core/connection/quiescer.h).
struct Pause {
  enum class Stage : uint8_t {
    kDraining,
    kSettled,  // I know of each of my sends whether it has taken effect, and no other will
    kAway,     // I am not on that connection; wait for my next end
    kGone,     // I have no such QP
  };

  Connection connection;
  uint64_t nonce = 0;
  uint64_t peer_nonce = 0;
  Stage stage{};
  bool wants_answer = false;
  bool may_be_stuck = false;          // a message of mine may wait for a receive for ever
  std::optional<uint32_t> delivered;  // "I have taken that many messages, and take no more"
};

struct KeyQuery {
  Connection connection;
  VirtualKey key{};
};

struct KeyAnswer {
  Connection connection;
  DomainId domain{};
  VirtualKey key{};
  PhysicalKey physical = nic::kNoKey;  // a window's stem; kNoKey if the peer's PD has no such key
};

struct KeyRevoked {
  DomainId domain{};
  VirtualKey key{};  // 0 for all
};

// The shard at the connection's other end returns it, and so has read the earlier messages.
struct Barrier {
  Connection connection;
  uint64_t serial = 0;
  bool is_returned = false;
};

// "Since I last said so, my QP has made these requests of yours."
struct TrafficReport {
  Connection connection;
  uint64_t requests = 0;
  uint64_t sent_bytes = 0;
  uint64_t fetched_bytes = 0;
  RailId rail{};  // of yours
};

// "This is how the tenant uses its limit here."
struct Demand {
  TenantId tenant{};
  Limit sent;         // in all, since I last said so
  Limit wanted;       // a second; UINT64_MAX if it is being held back
  uint8_t shard = 0;  // tells apart those that speak as one node
};

// Who divides a bottleneck (core/shares/arbiter.h).
enum class Venue : uint8_t { kReceiver, kFabric };

// "This aggregate of mine would send more if it could." A receiver with an ingress limit also hears
// of those that would not.
struct Claim {
  Venue venue{};
  uint64_t aggregate = 0;
  TenantId tenant{};
  Gid address;  // of the container that posts it
  ContainerId container{};
  NodeId source{};  // the host that its bytes leave
  RailId rail{};
  uint64_t weight = 1;  // these two of the tenant
  uint64_t guaranteed_bits = 0;
  uint64_t container_weight = 1;
  uint64_t container_guaranteed_bits = 0;
  IngressLimit ingress;
  uint64_t bits = 0;                   // delivered a second
  Duration period{};                   // it can claim no more often
  bool is_bursty = false;              // it pauses, or its messages are long and whole
  std::optional<Hindrance> hindrance;  // none if it has all that it wants
  bool ends = false;
};

// The answer to a claim.
struct Allowance {
  Venue venue{};
  uint64_t aggregate = 0;
  TenantId tenant{};
  Gid address;
  uint64_t bits = 0;  // a second; 0 for no cap
  Hindrance cause{};
  Duration interval{};  // until the next claim
  bool has_rivals = false;
  bool is_bottleneck = false;  // "my port is full, so look no further"
};

using Message = std::variant<Handshake, Unlink, KeyQuery, KeyAnswer, KeyRevoked, cm::Message,
                             TrafficReport, Demand, Pause, Claim, Allowance, Barrier>;

}  // namespace freeflow::peer
