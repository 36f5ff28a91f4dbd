// How many holders each part of a range of offsets has.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace freeflow::ffl {

struct Range {
  uint64_t start;
  uint64_t end;
  bool operator==(const Range&) const = default;
};

// An offset is known from its first Hold() until Erase(), even while it has no holder.
class RangeCounts {
 public:
  bool empty() const { return runs_.empty(); }
  bool Overlaps(Range range) const;

  void Hold(Range range);
  // Returns the parts that now have no holder.
  std::vector<Range> Release(Range range);
  void Erase(Range range);

 private:
  struct Run {
    uint64_t end;
    uint32_t holders;
  };
  using Runs = std::map<uint64_t, Run>;

  // The first run from `offset` on, having split the one that spans it.
  Runs::iterator SplitAt(uint64_t offset);
  void JoinAt(uint64_t offset);

  Runs runs_;
};

}  // namespace freeflow::ffl
