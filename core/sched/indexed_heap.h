// A heap with the least key first, whose items know their places, so that any can move or leave.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace freeflow {

inline constexpr uint32_t kNotInHeap = UINT32_MAX;

template <typename Key, typename Item, auto kPlaceOf>
class IndexedHeap {
 public:
  // With the key, so that a walk of the heap reads nothing else.
  struct Entry {
    Key key;
    Item* item;
  };

  bool empty() const { return entries_.empty(); }
  bool has_several() const { return entries_.size() > 1; }
  const Entry& first() const { return entries_.front(); }
  // It has several.
  const Entry& second() const { return entries_[LesserChildOf(0)]; }

  // Adds the item, or moves it.
  [[gnu::always_inline]] void Set(Item& item, Key key) {
    uint32_t& place = kPlaceOf(item);
    if (place == kNotInHeap) {
      place = static_cast<uint32_t>(entries_.size());
      entries_.push_back({key, &item});
    } else {
      entries_[place].key = key;
    }
    if (has_several()) Settle(place, entries_[place]);
  }

  // It need not be there.
  void Remove(Item& item) {
    const uint32_t place = std::exchange(kPlaceOf(item), kNotInHeap);
    if (place == kNotInHeap) return;
    const Entry& last = entries_.back();
    if (last.item == &item) return entries_.pop_back();
    const Entry moved = last;
    entries_.pop_back();
    Settle(place, moved);
  }

 private:
  uint32_t LesserChildOf(uint32_t place) const {
    const uint32_t left = 2 * place + 1;
    return left + (left + 1 < entries_.size() && entries_[left + 1].key < entries_[left].key);
  }

  void Put(uint32_t place, const Entry& entry) {
    entries_[place] = entry;
    kPlaceOf(*entry.item) = place;
  }

  [[gnu::noinline]] void Settle(uint32_t place, const Entry entry) {
    for (; place != 0 && entry.key < entries_[(place - 1) / 2].key; place = (place - 1) / 2)
      Put(place, entries_[(place - 1) / 2]);
    while (2 * place + 1 < entries_.size()) {
      const uint32_t child = LesserChildOf(place);
      if (entry.key < entries_[child].key) break;
      Put(place, entries_[child]);
      place = child;
    }
    Put(place, entry);
  }

  std::vector<Entry> entries_;
};

}  // namespace freeflow
