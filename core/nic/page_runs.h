// A region whose pages lie scattered in one mapping, as a virtual machine's do in its RAM.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace freeflow {

class PageRuns {
 public:
  void Reserve(size_t count) { runs_.reserve(count); }
  // Runs meet on page boundaries, so none splits an aligned word.
  void Add(std::span<std::byte> run) {
    runs_.push_back({run.data() + run.size(), size() + run.size()});
  }

  size_t count() const { return runs_.size(); }
  uint64_t size() const { return runs_.empty() ? 0 : runs_.back().end; }

  // As many of the `most` bytes from `offset` on as lie in one piece. `offset` is below size().
  std::span<std::byte> PieceAt(uint64_t offset, uint64_t most) const {
    const Run& run = *std::ranges::upper_bound(runs_, offset, {}, &Run::end);
    const uint64_t left = run.end - offset;
    return {run.data_end - left, std::min(left, most)};
  }

 private:
  struct Run {
    std::byte* data_end;
    uint64_t end;  // in the region
  };

  std::vector<Run> runs_;
};

}  // namespace freeflow
