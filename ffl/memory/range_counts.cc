#include "ffl/memory/range_counts.h"

#include <algorithm>
#include <iterator>

namespace freeflow::ffl {

bool RangeCounts::Overlaps(Range range) const {
  const auto after = runs_.lower_bound(range.end);
  return after != runs_.begin() && std::prev(after)->second.end > range.start;
}

RangeCounts::Runs::iterator RangeCounts::SplitAt(uint64_t offset) {
  const auto next = runs_.lower_bound(offset);
  if (next == runs_.begin()) return next;
  Run& before = std::prev(next)->second;
  if (before.end <= offset) return next;
  const auto split = runs_.emplace_hint(next, offset, before);
  before.end = offset;
  return split;
}

void RangeCounts::JoinAt(uint64_t offset) {
  const auto run = runs_.find(offset);
  if (run == runs_.end() || run == runs_.begin()) return;
  Run& before = std::prev(run)->second;
  if (before.end != offset || before.holders != run->second.holders) return;
  before.end = run->second.end;
  runs_.erase(run);
}

void RangeCounts::Hold(Range range) {
  SplitAt(range.end);
  auto run = SplitAt(range.start);
  for (uint64_t at = range.start; at < range.end; at = run++->second.end) {
    if (run == runs_.end() || run->first != at) {
      const uint64_t end = run == runs_.end() ? range.end : std::min(run->first, range.end);
      run = runs_.emplace_hint(run, at, Run{end, 0});
    }
    ++run->second.holders;
  }
  JoinAt(range.start);
  JoinAt(range.end);
}

std::vector<Range> RangeCounts::Release(Range range) {
  std::vector<Range> unheld;
  const auto end = SplitAt(range.end);
  for (auto run = SplitAt(range.start); run != end; ++run) {
    if (--run->second.holders != 0) continue;
    if (unheld.empty() || unheld.back().end != run->first) unheld.push_back({run->first, 0});
    unheld.back().end = run->second.end;
  }
  JoinAt(range.start);
  JoinAt(range.end);
  return unheld;
}

void RangeCounts::Erase(Range range) {
  const auto end = SplitAt(range.end);
  runs_.erase(SplitAt(range.start), end);
}

}  // namespace freeflow::ffl
