// Turns records into bytes and back, so that a record can gain a field and stay readable both ways.
//
// A record is a struct without padding, and is written as its bytes. A list is its count as four
// bytes, and then its items. A struct that holds lists names its members with `Members()`.
//
// To add a field, append it to its record, and give the record a `kFixedBytes` with the size that
// it had at first. The bytes past that size are the record's tail. The tails follow everything
// else: for each record, in the same order, a length of two bytes and then the tail. They are left
// out while all are empty. A reader skips what it does not know of a tail, and leaves the fields
// that a tail lacks as they were initialised.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

namespace freeflow::codec {

template <typename Record>
constexpr size_t FixedBytesOf() {
  static_assert(std::has_unique_object_representations_v<Record>, "a record has no padding");
  if constexpr (requires { Record::kFixedBytes; }) {
    return Record::kFixedBytes;
  } else {
    return sizeof(Record);
  }
}

// Calls `on_list` before the items of each list, and `on_record` with each record's bytes and the
// number of them that are fixed. Stops as soon as one returns false.
template <typename Value>
bool Walk(Value& value, const auto& on_list, const auto& on_record) {
  using Plain = std::remove_const_t<Value>;
  if constexpr (requires { Plain::Members(value); }) {
    return std::apply([&](auto&... members) { return (Walk(members, on_list, on_record) && ...); },
                      Plain::Members(value));
  } else if constexpr (requires { value.capacity(); }) {
    return on_list(value, [&](auto& item) { return Walk(item, on_list, on_record); });
  } else {
    using Byte = std::conditional_t<std::is_const_v<Value>, const char, char>;
    return on_record(std::span(reinterpret_cast<Byte*>(&value), sizeof value),
                     FixedBytesOf<Plain>());
  }
}

inline constexpr auto kEachItem = [](auto& list, const auto& walk) {
  return std::ranges::all_of(list, walk);
};

template <typename Number>
void Append(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// Takes `size` bytes off the front, and copies as many of them as fit.
inline bool Take(std::string_view& bytes, size_t size, std::span<char> to) {
  if (bytes.size() < size) return false;
  std::copy_n(bytes.begin(), std::min(size, to.size()), to.begin());
  bytes.remove_prefix(size);
  return true;
}

template <typename Number>
bool Take(std::string_view& bytes, Number& number) {
  return Take(bytes, sizeof number, {reinterpret_cast<char*>(&number), sizeof number});
}

template <typename Whole>
void Encode(const Whole& whole, std::string& bytes) {
  bool has_tails = false;
  const auto write_list = [&](const auto& list, const auto& walk) {
    Append(bytes, static_cast<uint32_t>(list.size()));
    return kEachItem(list, walk);
  };
  Walk(whole, write_list, [&](std::span<const char> record, size_t fixed) {
    bytes.append(record.data(), fixed);
    has_tails = has_tails || record.size() > fixed;
    return true;
  });
  if (!has_tails) return;
  Walk(whole, kEachItem, [&](std::span<const char> record, size_t fixed) {
    Append(bytes, static_cast<uint16_t>(record.size() - fixed));
    bytes.append(record.data() + fixed, record.size() - fixed);
    return true;
  });
}

// False if the bytes end too soon or too late.
template <typename Whole>
bool Decode(std::string_view bytes, Whole& whole) {
  // A list grows with the bytes that are there, whatever its count says.
  const auto read_list = [&](auto& list, const auto& walk) {
    uint32_t count = 0;
    bool intact = Take(bytes, count);
    while (intact && list.size() < count) intact = walk(list.emplace_back());
    return intact;
  };
  const auto read_fixed = [&](std::span<char> record, size_t fixed) {
    return Take(bytes, fixed, record);
  };
  const auto read_tail = [&](std::span<char> record, size_t fixed) {
    uint16_t size = 0;
    return Take(bytes, size) && Take(bytes, size, record.subspan(fixed));
  };
  return Walk(whole, read_list, read_fixed) &&
         (bytes.empty() || (Walk(whole, kEachItem, read_tail) && bytes.empty()));
}

}  // namespace freeflow::codec
