// Objects under small numbers. A number is an index plus a generation, and indices are reused in
// the order they were freed, so a stale number finds nothing for as long as possible.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

namespace freeflow::emulated {

template <typename T, unsigned kIndexBits, unsigned kGenerationBits>
class SlotTable {
 public:
  // Never 0. None if the table is full.
  std::optional<uint32_t> Insert(T value) {
    if (free_.empty()) {
      if (slots_.size() >= (size_t{1} << kIndexBits)) return std::nullopt;
      free_.push_back(static_cast<uint32_t>(slots_.size()) << kGenerationBits);
      slots_.emplace_back();
    }
    const uint32_t number = free_.front();
    free_.pop_front();
    slots_[number >> kGenerationBits] = {number, std::move(value)};
    return number;
  }

  T* Find(uint32_t number) {
    const uint32_t index = number >> kGenerationBits;
    return index < slots_.size() && slots_[index].number == number ? &slots_[index].value : nullptr;
  }

  void Erase(uint32_t number) {
    constexpr uint32_t kMask = (1U << kGenerationBits) - 1;
    slots_[number >> kGenerationBits] = {};
    free_.push_back((number & ~kMask) | ((number + 1) & kMask));
  }

 private:
  struct Slot {
    uint64_t number = UINT64_MAX;
    T value{};
  };

  std::vector<Slot> slots_{1};  // the first stays empty
  std::deque<uint32_t> free_;
};

}  // namespace freeflow::emulated
