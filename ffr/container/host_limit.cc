#include "ffr/container/host_limit.h"

#include <algorithm>

#include "core/sched/max_min.h"

namespace freeflow::router {
namespace {

constexpr Duration kDivisionInterval = std::chrono::milliseconds(20);
constexpr double kRoomToGrow = 1.1;
constexpr uint64_t kFloorsPerEvenPart = 100;

}  // namespace

std::vector<uint64_t> DivideLimit(uint64_t whole, std::span<const uint64_t> wanted) {
  const size_t count = wanted.size();
  const uint64_t floor = whole / count / kFloorsPerEvenPart;
  std::vector<double> demands;
  demands.reserve(count);
  for (const uint64_t rate : wanted) demands.push_back(static_cast<double>(std::max(rate, floor)));
  const double level = MaxMinLevel(static_cast<double>(whole), demands);
  std::vector<uint64_t> parts;
  uint64_t left = whole;
  for (const double demand : demands)
    left -= parts.emplace_back(std::min(static_cast<uint64_t>(std::min(demand, level)), left));
  for (uint64_t& part : parts) part = std::max<uint64_t>(part + left / count, 1);
  return parts;
}

void HostLimit::Set(const Limit& limit) {
  if (std::exchange(limit_, limit) == limit) return;
  if (shards_.size() > 1 && limit != Limit{}) {
    ticker_.Start(kDivisionInterval);
    return Review();
  }
  ticker_.Stop();
  samples_.clear();
  for (const auto& runner : shards_.all()) runner->shard().SetLinkLimit(limit);
}

void HostLimit::Review() {
  const Time now = Now();
  const double seconds =
      std::chrono::duration<double>(now - std::exchange(sampled_at_, now)).count();
  samples_.resize(shards_.size());
  const std::vector<Sample> before = samples_;
  const std::vector<Traffic> traffic = containers_.TrafficByShard();
  for (uint32_t i = 0; i < shards_.size(); ++i)
    samples_[i] = {
        {}, {8 * traffic[i].bytes, traffic[i].requests}, shards_[i].shard().LinkThrottled()};

  for (const auto measure : {&Limit::bits, &Limit::requests}) {
    if (limit_.*measure == 0) continue;
    std::vector<uint64_t> wanted;
    for (uint32_t i = 0; i < shards_.size(); ++i) {
      // The count falls back for a moment when a container arrives.
      const uint64_t sent =
          std::max(samples_[i].sent.*measure, before[i].sent.*measure) - before[i].sent.*measure;
      const double rate = std::min(kRoomToGrow * static_cast<double>(sent) / seconds,
                                   static_cast<double>(limit_.*measure));
      wanted.push_back(samples_[i].throttled == before[i].throttled ? static_cast<uint64_t>(rate)
                                                                    : UINT64_MAX);
    }
    const std::vector<uint64_t> parts = DivideLimit(limit_.*measure, wanted);
    for (uint32_t i = 0; i < shards_.size(); ++i) samples_[i].part.*measure = parts[i];
  }
  for (uint32_t i = 0; i < shards_.size(); ++i) {
    if (samples_[i].part != before[i].part) shards_[i].shard().SetLinkLimit(samples_[i].part);
  }
}

}  // namespace freeflow::router
