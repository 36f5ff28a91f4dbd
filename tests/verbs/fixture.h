// Two contexts in one process, each with a buffer and an endpoint.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/pattern.h"
#include "tests/verbs/endpoint.h"

namespace freeflow::test {

inline bool AllAre(std::span<const std::byte> bytes, int value) {
  return std::ranges::all_of(
      bytes, [value](std::byte byte) { return byte == static_cast<std::byte>(value); });
}

class TwoEndpoints : public testing::Test {
 protected:
  static constexpr size_t kBytes = 8192;

  TwoEndpoints() { FillPattern(source_.bytes, 1); }

  void Connect() { test::Connect(a_, b_); }

  Device device_a_;
  Device device_b_;
  Buffer source_{device_a_, kBytes};
  Buffer target_{device_b_, kBytes};
  Endpoint a_{device_a_};
  Endpoint b_{device_b_};
};

}  // namespace freeflow::test
