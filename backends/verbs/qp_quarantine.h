// Keeps the number of a destroyed QP out of use for a while. Packets name their QP by number alone,
// so those of an old peer could otherwise reach another tenant's new QP.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <unordered_set>

#include "backends/verbs/device/owned.h"
#include "core/types/clock.h"

namespace freeflow::verbs {

// Those of one device, whichever shard has destroyed them. Any thread may use it.
class RetiredQpns {
 public:
  // Longer than routers take to notice that they have lost each other.
  static constexpr Duration kTime = std::chrono::seconds(30);

  void Add(uint32_t qpn, Time now);
  bool Contains(uint32_t qpn, Time now);

 private:
  std::mutex mutex_;
  std::deque<std::pair<Time, uint32_t>> ends_;
  std::unordered_multiset<uint32_t> numbers_;
};

// For the workers of one shard.
class QpQuarantine {
 public:
  using Create = std::function<ibv_qp*()>;

  // A device may hand out its lowest free number. Then QPs from `create_placeholder` occupy those.
  QpQuarantine(std::shared_ptr<RetiredQpns> retired, Create create_placeholder)
      : retired_(std::move(retired)), create_placeholder_(std::move(create_placeholder)) {}

  // Returns an errno value, or 0.
  int Destroy(ibv_qp* qp, Time now);
  // A QP whose number is not in quarantine. Null, with errno set, if the device refuses.
  ibv_qp* CreateOutside(const Create& create, Time now);

 private:
  std::shared_ptr<RetiredQpns> retired_;
  Create create_placeholder_;
  std::mutex mutex_;
  std::deque<Owned<ibv_qp>> placeholders_;
};

}  // namespace freeflow::verbs
