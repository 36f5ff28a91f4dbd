// The order in which QPs write to a wire: tenants by weight, and a tenant's QPs in turn. A wire can
// be slower than the core posts, and what waits for it must not be shared by QP.
#pragma once

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "core/nic/nic.h"

namespace freeflow::soft {

class WireTurns {
 public:
  bool empty() const { return waiting_ == 0; }
  // Several tenants have had turns lately.
  bool is_contested() const { return turns_in_a_row_ < kTurnsToForget; }

  void Push(PhysicalQpn qpn, const nic::QpSettings& settings) {
    auto lane = std::ranges::find(lanes_, settings.tenant, &Lane::tenant);
    if (lane == lanes_.end()) {
      lane = std::ranges::find_if(lanes_, [](const Lane& other) { return other.qps.empty(); });
      if (lane == lanes_.end()) lane = lanes_.emplace(lane);
      lane->tenant = settings.tenant;
      lane->lead = 0;
    }
    lane->weight = settings.weight;
    lane->qps.push_back(qpn);
    ++waiting_;
  }

  void Remove(PhysicalQpn qpn) {
    for (Lane& lane : lanes_) waiting_ -= std::erase(lane.qps, qpn);
  }

  // It is not empty. EndTurn() follows.
  PhysicalQpn Next() {
    turn_ = &*std::ranges::min_element(
        lanes_, {}, [](const Lane& lane) { return std::pair(lane.qps.empty(), lane.lead); });
    const bool same = std::exchange(last_tenant_, turn_->tenant) == turn_->tenant;
    turns_in_a_row_ = same ? std::min(turns_in_a_row_ + 1, kTurnsToForget) : 0;
    const double passed = turn_->lead;
    for (Lane& lane : lanes_) lane.lead = std::max(lane.lead - passed, 0.0);
    return turn_->qps.front();
  }

  void EndTurn(uint32_t bytes, bool wants_another) {
    turn_->lead += bytes / turn_->weight;
    if (wants_another) turn_->qps.push_back(turn_->qps.front());
    turn_->qps.pop_front();
    waiting_ -= wants_another ? 0 : 1;
  }

 private:
  static constexpr uint32_t kTurnsToForget = 256;

  // One with no QPs is free for another tenant.
  struct Lane {
    TenantId tenant{};
    double weight = 1;
    double lead = 0;  // in bytes over weight
    std::deque<PhysicalQpn> qps;
  };

  std::vector<Lane> lanes_;
  Lane* turn_ = nullptr;
  size_t waiting_ = 0;
  TenantId last_tenant_{};
  uint32_t turns_in_a_row_ = 0;
};

}  // namespace freeflow::soft
