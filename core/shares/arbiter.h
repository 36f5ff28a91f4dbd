// Answers the claims of aggregates that the network holds back, with a cap for those that have more
// than their share.
//
// A host is the arbiter of what it receives: of its ports, and of its containers' ingress limits.
// Claims that no full port explains go to the fabric's arbiter, which is one host for the cluster.
// An arbiter knows only what the claims say, so any can be replaced at any time.
#pragma once

#include <map>
#include <tuple>

#include "core/runtime/runtime.h"
#include "core/shares/bottleneck.h"
#include "core/shares/timing.h"

namespace freeflow::shares {

class Arbiter {
 public:
  explicit Arbiter(Runtime& runtime) : runtime_(runtime) {}

  void OnMessage(NodeId from, const peer::Claim& claim);

 private:
  struct LinkKey {
    peer::Venue venue;
    RailId rail;
    std::optional<NodeId> source;  // in the fabric's venue, if the link is that host's port
    uint8_t tier = 0;              // see Contender
    auto operator<=>(const LinkKey&) const = default;
  };
  struct Link {
    Bottleneck bottleneck;
    Time busy_until{};
  };
  using Group = std::vector<Contender*>;

  std::map<LinkKey, Group> GroupByLink();
  const nic::Capabilities& PortOf(RailId rail) const;
  bool FillsPort(const Group& group, RailId rail) const;
  void Review();
  void ReviewLink(const LinkKey& key, const Group& group, Duration interval);
  void Tell(Contender& contender, const peer::Allowance& allowance);

  Runtime& runtime_;
  const Duration interval_ = IntervalOn(runtime_.capabilities());
  std::map<std::tuple<NodeId, peer::Venue, uint64_t>, Contender> contenders_;
  std::map<LinkKey, Link> links_;
  Time next_review_{};
  Timer timer_{runtime_.timers(), [this] { Review(); }};
};

}  // namespace freeflow::shares
