// A value for each of some ranges of addresses or offsets. Neighbours with equal values are one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <vector>

namespace freeflow::ffl {

struct Range {
  uint64_t start;
  uint64_t end;

  uint64_t length() const { return end - start; }
  bool Overlaps(Range other) const { return start < other.end && other.start < end; }
  // For one that it overlaps.
  Range CutTo(Range other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

template <typename Value>
class RangeMap {
 public:
  struct Entry {
    Range range;
    Value value;
  };

  bool empty() const { return runs_.empty(); }
  size_t size() const { return runs_.size(); }
  uint64_t total_length() const { return total_length_; }

  bool Overlaps(Range range) const {
    const auto first = FirstFrom(range.start);
    return first != runs_.end() && first->first < range.end;
  }

  // In order, and cut to the range.
  std::vector<Entry> EntriesIn(Range range) const {
    std::vector<Entry> entries;
    for (auto run = FirstFrom(range.start); run != runs_.end() && run->first < range.end; ++run)
      entries.push_back({range.CutTo({run->first, run->second.end}), run->second.value});
    return entries;
  }

  // Calls `change` on the value of each part of the range, which starts as Value{} if it has none.
  template <typename Change>
  void Update(Range range, Change change) {
    SplitAt(range.end);
    auto run = SplitAt(range.start);
    for (uint64_t at = range.start; at < range.end; at = run++->second.end) {
      if (run == runs_.end() || run->first != at) {
        const uint64_t end = run == runs_.end() ? range.end : std::min(run->first, range.end);
        run = runs_.emplace_hint(run, at, Run{end, Value{}});
        total_length_ += end - at;
      }
      change(run->second.value);
    }
    Join(range);
  }

  void Set(Range range, const Value& value) {
    Update(range, [&](Value& old) { old = value; });
  }

  void Erase(Range range) {
    const auto end = SplitAt(range.end);
    for (auto run = SplitAt(range.start); run != end; run = runs_.erase(run))
      total_length_ -= run->second.end - run->first;
  }

 private:
  struct Run {
    uint64_t end;
    Value value;
  };
  using Runs = std::map<uint64_t, Run>;

  // The first run that ends after `at`.
  typename Runs::const_iterator FirstFrom(uint64_t at) const {
    const auto next = runs_.upper_bound(at);
    return next != runs_.begin() && std::prev(next)->second.end > at ? std::prev(next) : next;
  }

  // The first run from `at` on, having split the one that spans it.
  typename Runs::iterator SplitAt(uint64_t at) {
    const auto next = runs_.lower_bound(at);
    if (next == runs_.begin() || std::prev(next)->second.end <= at) return next;
    const auto later = runs_.emplace_hint(next, at, std::prev(next)->second);
    std::prev(later)->second.end = at;
    return later;
  }

  void Join(Range range) {
    auto run = runs_.lower_bound(range.start);
    if (run != runs_.begin()) --run;
    while (run != runs_.end() && run->first < range.end) {
      const auto next = std::next(run);
      if (next != runs_.end() && next->first == run->second.end &&
          next->second.value == run->second.value) {
        run->second.end = next->second.end;
        runs_.erase(next);
      } else {
        run = next;
      }
    }
  }

  Runs runs_;
  uint64_t total_length_ = 0;
};

// How many holders each part of some ranges has.
class RangeCounts {
 public:
  bool Overlaps(Range range) const { return counts_.Overlaps(range); }
  std::vector<RangeMap<uint32_t>::Entry> EntriesIn(Range range) const {
    return counts_.EntriesIn(range);
  }

  void Hold(Range range) {
    counts_.Update(range, [](uint32_t& holders) { ++holders; });
  }

  // Returns the parts that now have no holder.
  std::vector<Range> Release(Range range) {
    counts_.Update(range, [](uint32_t& holders) { --holders; });
    std::vector<Range> unheld;
    for (const auto& [part, holders] : counts_.EntriesIn(range)) {
      if (holders != 0) continue;
      unheld.push_back(part);
      counts_.Erase(part);
    }
    return unheld;
  }

 private:
  RangeMap<uint32_t> counts_;
};

}  // namespace freeflow::ffl
