#include "ffr/sysfs/port_counters.h"

#include "ffr/sysfs/container_folder.h"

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
  std::vector<std::pair<std::string, Traffic>> news;
  for (const ContainerId id : shard_.TakeTrafficNews()) {
    if (const auto found = folders_.find(id); found != folders_.end())
      news.emplace_back(found->second, shard_.Report(id).traffic);
  }
  next_ = std::max(next_, now + kIntervalPerContainer * std::ssize(news));
  janitor_.Do([news = std::move(news), writing = writing_] {
    for (const auto& [folder, traffic] : news) UpdatePortCounters(folder, traffic);
    *writing = false;
  });
  return kNever;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the std::function owns it
}

}  // namespace freeflow::router
