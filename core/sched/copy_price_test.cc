#include "core/sched/copy_price.h"

#include <gtest/gtest.h>

namespace freeflow {
namespace {

class CopyPriceTest : public testing::Test {
 protected:
  static constexpr float kWarm = 0.025F;

  // What the rare container pays, over what the frequent one does.
  float PriceRatioAt(float time_ratio) {
    for (int i = 0; i < 1000; ++i) {
      for (int turn = 0; turn < 4; ++turn) frequent_.OnSample(kWarm, usual_);
      rare_.OnSample(time_ratio * kWarm, usual_);
    }
    return rare_.ns_per_byte() / frequent_.ns_per_byte();
  }

  float usual_ = CopyPrice::kFirstGuess;
  CopyPrice frequent_;
  CopyPrice rare_;
};

TEST_F(CopyPriceTest, ASlightlyColderCacheCostsNoMore) {
  EXPECT_NEAR(PriceRatioAt(1.07F), 1, 0.005);
}

TEST_F(CopyPriceTest, SlowMemoryCostsAllThatItTakes) { EXPECT_NEAR(PriceRatioAt(4), 4, 0.005); }

TEST_F(CopyPriceTest, OneLostTimeSliceCostsLittle) {
  PriceRatioAt(4);
  rare_.OnSample(1000 * kWarm, usual_);
  EXPECT_LT(rare_.ns_per_byte(), 1.1F * 4 * kWarm);
}

}  // namespace
}  // namespace freeflow
