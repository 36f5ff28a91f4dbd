// Holds QPs to the cap of their aggregate (core/shares/). They take turns, in chunks small enough
// that congestion control sees a steady flow, and does not slow the neighbours for each burst.
#pragma once

#include <memory>

#include "core/datapath/send_poller.h"
#include "core/device/registry.h"

namespace freeflow {

class CapPacer {
 public:
  CapPacer(Runtime& runtime, Registry& registry, SendPoller& poller)
      : runtime_(runtime), registry_(registry), poller_(poller) {}

  // That of the QP's next request, if it has a cap.
  static Aggregate* FindCapped(const QueuePair& qp);
  bool IsOpen(const Aggregate& aggregate) const {
    return aggregate.cap.paid_until() <= runtime_.now();
  }
  // For a turn of a QP whose aggregates are paced. 0 while its cap is closed.
  uint64_t AllowedBytes(const QueuePair& qp) const;
  // The QP is blocked, until its turn at the cap.
  void Wait(QueuePair& qp, Aggregate& aggregate);
  // Lets waiting QPs go as far as the caps allow now.
  void Release(const std::shared_ptr<AggregatePair>& pair);

 private:
  uint64_t EarnedBytes(const Aggregate& aggregate) const;
  Time Release(Aggregate& aggregate);
  void SetTimer(const std::shared_ptr<AggregatePair>& pair, Time at);

  Runtime& runtime_;
  Registry& registry_;
  SendPoller& poller_;
  // Deadlines that fall together run in the order of these numbers.
  std::map<uint64_t, std::shared_ptr<AggregatePair>> timed_;
  uint64_t last_number_ = 0;
  Deadlines<uint64_t> timers_{runtime_.timers(), [this](uint64_t number) {
                                const std::shared_ptr<AggregatePair> pair =
                                    timed_.extract(number).mapped();
                                pair->release_at = kNever;
                                Release(pair);
                              }};
};

}  // namespace freeflow
