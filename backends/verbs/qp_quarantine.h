// Keeps the number of a destroyed QP out of use for a while. Packets name their QP by number alone,
// so those of an old peer could otherwise reach another tenant's new QP.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "backends/verbs/owned.h"
#include "core/types/clock.h"

namespace freeflow::verbs {

// For the workers.
class QpQuarantine {
 public:
  // Longer than routers take to notice that they have lost each other.
  static constexpr Duration kTime = std::chrono::seconds(30);

  using Create = std::function<ibv_qp*()>;

  // A device may hand out its lowest free number. Then QPs from `create_placeholder` occupy those.
  explicit QpQuarantine(Create create_placeholder)
      : create_placeholder_(std::move(create_placeholder)) {}

  // Returns an errno value, or 0.
  int Destroy(ibv_qp* qp, Time now);
  // A QP whose number is not in quarantine. Null, with errno set, if the device refuses.
  ibv_qp* CreateOutside(const Create& create, Time now);

 private:
  void Expire(Time now);

  Create create_placeholder_;
  std::mutex mutex_;
  std::deque<std::pair<Time, uint32_t>> ends_;
  std::unordered_map<uint32_t, Owned<ibv_qp>> numbers_;
};

}  // namespace freeflow::verbs
