#include "core/types/clock.h"

#include <gtest/gtest.h>

namespace freeflow {
namespace {

using std::chrono::microseconds;

TEST(Clock, RnrTimerCodesMeanTheStandardDelays) {
  EXPECT_EQ(RnrDelay(1), microseconds(10));
  EXPECT_EQ(RnrDelay(2), microseconds(20));
  EXPECT_EQ(RnrDelay(3), microseconds(30));
  EXPECT_EQ(RnrDelay(7), microseconds(120));
  EXPECT_EQ(RnrDelay(12), microseconds(640));
  EXPECT_EQ(RnrDelay(31), microseconds(491'520));
  EXPECT_EQ(RnrDelay(0), microseconds(655'360));
}

TEST(Clock, TimeoutCodesDoubleFromFourMicroseconds) {
  EXPECT_EQ(AckTimeout(1), Duration(8192));
  EXPECT_EQ(AckTimeout(14), Duration(67'108'864));
}

}  // namespace
}  // namespace freeflow
