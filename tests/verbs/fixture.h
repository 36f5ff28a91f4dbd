// Two contexts in one process, each with a buffer and an endpoint.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "backends/conformance/pattern.h"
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
  void Connect(ibv_qp_type type) {
    a_.init.qp_type = b_.init.qp_type = type;
    Connect();
  }
  // With new QPs, since the old ones have failed.
  void Reconnect() {
    for (Endpoint* endpoint : {&a_, &b_}) {
      endpoint->qp.reset();
      endpoint->cq.reset();
    }
    Connect();
  }

  // Each use of these is a row of the table in docs/compatibility.md.
  bool IsBare() const { return !device_a_.IsVirtual(); }
  // Bare, or as the router's NIC.
  bool IsOnVerbsDevice() const { return IsBare() || std::getenv("TEST_NIC") != nullptr; }
  bool IsOnSoftRoce() const {
    return IsBare() ||
           (IsOnVerbsDevice() && std::string_view(std::getenv("TEST_NIC")).starts_with("rxe"));
  }
  static bool IsDirect() { return std::getenv("TEST_DATAPATH") != nullptr; }
  static bool IsInGuest() { return std::getenv("TEST_GUEST") != nullptr; }
  // Regions' pages are pinned, and never relayed.
  bool IsPinning() const { return IsOnVerbsDevice() || IsInGuest(); }
  bool IsVirtualAndPinning() const { return IsPinning() && !IsBare(); }
  // SoftRoCE in Linux 6.12 reports a request that fails on the sending side as flushed.
  void ExpectLocalFailure(ibv_wc_status status, ibv_wc_status expected) const {
    EXPECT_EQ(IsBare() && status == IBV_WC_WR_FLUSH_ERR ? expected : status, expected);
  }

  Device device_a_;
  Device device_b_;
  Buffer source_{device_a_, kBytes};
  Buffer target_{device_b_, kBytes};
  Endpoint a_{device_a_};
  Endpoint b_{device_b_};
};

}  // namespace freeflow::test
