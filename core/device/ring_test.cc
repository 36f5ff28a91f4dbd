#include <gtest/gtest.h>

#include "core/abi/ring_writer.h"
#include "core/device/ring_reader.h"

namespace freeflow {
namespace {

class RingTest : public testing::Test {
 protected:
  static constexpr uint32_t kCapacity = 4;

  std::array<abi::SendWqe, kCapacity> entries_{};
  abi::Slots slots_{reinterpret_cast<std::byte*>(entries_.data()), kCapacity, sizeof(abi::SendWqe)};
  std::atomic<uint32_t> retired_{0};
};

TEST_F(RingTest, ASlotIsFreeOnlyOnceItsRequestHasCompleted) {
  abi::WorkRingWriter<abi::SendWqe> writer(slots_, retired_);
  WorkRingReader<abi::SendWqe> reader(slots_, retired_, 0);
  for (uint32_t i = 0; i < kCapacity; ++i) {
    ASSERT_NE(writer.Reserve(), nullptr);
    EXPECT_FALSE(reader.HasNext());
    writer.Publish();
    ASSERT_TRUE(reader.HasNext());
    reader.Take();
  }
  EXPECT_EQ(writer.Reserve(), nullptr);
  reader.RetireUpTo(1);
  reader.PublishRetired();
  EXPECT_EQ(writer.Reserve(), entries_.data());
  EXPECT_EQ(writer.Reserve(1), nullptr);
}

TEST_F(RingTest, AProgramCannotHaveMoreInFlightThanTheRingHolds) {
  WorkRingReader<abi::SendWqe> reader(slots_, retired_, 0);
  for (uint32_t i = 0; i < 100; ++i) {
    entries_[reader.taken() % kCapacity].sequence = reader.taken() + 1;
    retired_ = reader.taken();
    if (reader.HasNext()) reader.Take();
  }
  EXPECT_EQ(reader.in_flight(), kCapacity);
}

TEST_F(RingTest, IndicesWrapAround) {
  uint32_t index = UINT32_MAX - 2;
  for (abi::SendWqe& entry : entries_) entry.sequence = index;  // as the last lap leaves them
  WorkRingReader<abi::SendWqe> reader(slots_, retired_, index);
  for (; index != 3; ++index) {
    EXPECT_FALSE(reader.HasNext()) << index;
    entries_[index % kCapacity].sequence = index + 1;
    ASSERT_TRUE(reader.HasNext()) << index;
    reader.Take();
    reader.RetireUpTo(index + 1);
    EXPECT_EQ(reader.in_flight(), 0);
  }
}

TEST(WakeUp, OneCallerWakesASleepingRouter) {
  abi::DoorbellPage page{};
  EXPECT_FALSE(abi::ClaimOwedWakeUp(page));
  EXPECT_TRUE(abi::ClaimWakeUp(page));
  EXPECT_FALSE(abi::ClaimWakeUp(page));
}

TEST(WakeUp, ADeferredWakeUpIsMadeOnceByAProgramThatHasPostedAndWaits) {
  abi::DoorbellPage page{};
  page.router_state = abi::RouterState::kWakeDeferred;
  EXPECT_FALSE(abi::ClaimOwedWakeUp(page));
  EXPECT_FALSE(abi::ClaimWakeUp(page));
  EXPECT_FALSE(abi::ClaimWakeUp(page));
  EXPECT_TRUE(abi::ClaimOwedWakeUp(page));
  EXPECT_FALSE(abi::ClaimOwedWakeUp(page));
}

}  // namespace
}  // namespace freeflow
