#include "ffr/balance/choice.h"

#include <algorithm>
#include <vector>

namespace freeflow::router::balance {

std::optional<Choice> ChooseMove(std::span<const double> busy, std::span<const GroupLoad> groups) {
  constexpr double kLeastRelief = 0.15;
  const auto idlest = static_cast<uint32_t>(std::ranges::min_element(busy) - busy.begin());
  std::vector<double> totals(busy.size());
  for (const GroupLoad& group : groups) totals[group.shard] += group.work;
  std::optional<Choice> best;
  double most_relief = kLeastRelief;
  for (size_t i = 0; i < groups.size(); ++i) {
    const GroupLoad& group = groups[i];
    const double from = busy[group.shard];
    if (!group.can_move || group.work == 0 || !IsSaturated(from)) continue;
    const double moved = from * group.work / totals[group.shard];
    const double relief = from - std::max(from - moved, busy[idlest] + moved);
    if (relief <= most_relief) continue;
    most_relief = relief;
    best = {i, idlest};
  }
  return best;
}

}  // namespace freeflow::router::balance
