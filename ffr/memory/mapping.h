// A range of the router's address space, charged to the router's budget and to a container's.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ffr/memory/loss_guard.h"

namespace freeflow::router {

inline uint64_t PageSize() { return static_cast<uint64_t>(getpagesize()); }
inline uint64_t PageDown(uint64_t value) { return value / PageSize() * PageSize(); }
inline uint64_t PageUp(uint64_t value) { return PageDown(value + PageSize() - 1); }

// The janitor's thread gives back what the router's thread takes.
struct MappingBudget {
  std::atomic<int64_t> mappings;
  std::atomic<int64_t> bytes;  // of address space
};

class Mapping {
 public:
  Mapping(std::array<std::shared_ptr<MappingBudget>, 2> budgets, uint64_t size, int64_t count)
      : budgets_(std::move(budgets)), size_(size), count_(count) {
    Charge(1);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    guard_.reset();
    hole_watches.clear();
    if (!range_.empty()) munmap(range_.data(), range_.size());
    Charge(-1);
  }

  // False if the range is empty.
  bool Own(std::span<std::byte> range, bool can_be_lost) {
    range_ = range;
    if (can_be_lost && !range.empty()) guard_.emplace(range);
    return !range.empty();
  }

  std::byte* data() const { return range_.data(); }
  const MemoryLoss* loss() const { return guard_ ? &guard_->loss() : nullptr; }

  std::vector<std::shared_ptr<void>> hole_watches;

 private:
  void Charge(int64_t sign) {
    for (const auto& budget : budgets_) {
      budget->mappings -= sign * count_;
      budget->bytes -= sign * static_cast<int64_t>(size_);
    }
  }

  std::array<std::shared_ptr<MappingBudget>, 2> budgets_;
  uint64_t size_;
  int64_t count_;
  std::span<std::byte> range_;
  std::optional<LossGuard> guard_;
};

}  // namespace freeflow::router
