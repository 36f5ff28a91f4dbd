// Chooses among a switch's ports that are equally near a packet's destination.
#pragma once

#include <span>
#include <unordered_map>

#include "backends/sim/fabric/packet.h"
#include "backends/sim/fabric/random.h"

namespace freeflow::roce {

class Balancer {
 public:
  Balancer(const Settings& settings, Random& random) : settings_(settings), random_(random) {}

  // Control packets keep their order. Switches spray only RoCE, since TCP takes reordering for
  // loss.
  bool Takes(const Packet& packet) const {
    return settings_.load_balancing != LoadBalancing::kEcmp &&
           (packet.IsData() || (packet.kind == Packet::Kind::kIp &&
                                settings_.load_balancing == LoadBalancing::kFlowlet));
  }

  // `backlog(port)` is in bytes.
  template <typename Backlog>
  uint32_t Pick(std::span<const uint32_t> ports, const Packet& packet, Picos now,
                const Backlog& backlog) {
    if (settings_.load_balancing == LoadBalancing::kFlowlet)
      return ports[FlowletOf(packet.entropy, now) * ports.size() >> 32];
    const size_t first = random_.Below(ports.size());
    uint32_t best = ports[first];
    if (settings_.load_balancing == LoadBalancing::kSpray) return best;
    for (size_t i = 1; i < ports.size() && backlog(best) != 0; ++i) {
      const uint32_t port = ports[(first + i) % ports.size()];
      if (backlog(port) < backlog(best)) best = port;
    }
    return best;
  }

 private:
  struct Flowlet {
    Picos ends_at = Picos::min();
    uint32_t choice = 0;
  };

  uint64_t FlowletOf(uint32_t entropy, Picos now) {
    if (flowlets_.size() > purge_at_) {
      std::erase_if(flowlets_, [now](const auto& entry) { return entry.second.ends_at < now; });
      purge_at_ = 2 * flowlets_.size() + 1024;
    }
    Flowlet& flowlet = flowlets_[entropy];
    if (flowlet.ends_at < now) flowlet.choice = random_.Below(uint64_t{1} << 32);
    flowlet.ends_at = now + settings_.flowlet_gap;
    return flowlet.choice;
  }

  const Settings& settings_;
  Random& random_;
  std::unordered_map<uint32_t, Flowlet> flowlets_;
  size_t purge_at_ = 0;
};

}  // namespace freeflow::roce
