#include "ffr/sysfs/port_counters.h"

#include "ffr/sysfs/device_tree.h"

namespace freeflow::router {
namespace {

constexpr Duration kInterval = std::chrono::milliseconds(100);
// With many busy containers it is longer, which bounds the files written in a second.
constexpr Duration kIntervalPerContainer = std::chrono::milliseconds(1);

}  // namespace

Time PortCounters::Refresh(Time now) {
  if (!shard_.HasTrafficNews()) return kNever;
  if (now < next_) return next_;
  next_ = now + kInterval;
  if (writing_->exchange(true)) return next_;
  std::vector<std::tuple<std::string, RailId, Traffic, Failures>> news;
  for (const ContainerId id : shard_.TakeTrafficNews()) {
    const auto found = folders_.find(id);
    if (found == folders_.end()) continue;
    const TrafficByRail all = shard_.ReportByRail(id);
    const Failures failures = shard_.Report(id).failures;
    for (uint32_t i = 0; i < kMaxRails; ++i) {
      if (all[i].requests + all[i].peer_requests != 0 || failures != Failures{})
        news.emplace_back(found->second, RailId{i}, all[i], failures);
    }
  }
  next_ = std::max(next_, now + kIntervalPerContainer * std::ssize(news));
  janitor_.Do([news = std::move(news), writing = writing_] {
    for (const auto& [folder, rail, traffic, failures] : news)
      UpdatePortCounters(folder, rail, traffic, failures);
    *writing = false;
  });
  return kNever;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the std::function owns it
}

}  // namespace freeflow::router
