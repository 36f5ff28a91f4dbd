#include "core/runtime/timers.h"

#include <gtest/gtest.h>

namespace freeflow {
namespace {

TEST(Timers, TheNextIsTheEarliestThatIsStillSet) {
  Timers timers;
  Timer first(timers, [] {});
  Deadlines<int> deadlines(timers, [](int /*key*/) {});
  first.Set(Time(30));
  deadlines.Add(Time(10), 1);
  deadlines.Add(Time(20), 2);
  EXPECT_EQ(timers.next(), Time(10));
  deadlines.Remove(Time(10), 1);
  EXPECT_EQ(timers.next(), Time(20));
  deadlines.Remove(Time(20), 2);
  first.SetNoLaterThan(Time(40));
  EXPECT_EQ(timers.next(), Time(30));
  first.Set(kNever);
  EXPECT_EQ(timers.next(), kNever);
}

TEST(Timers, ATimerThatSetsItselfAgainRunsOnceInEachPoll) {
  Timers timers;
  int runs = 0;
  Timer again(timers, [&] {
    ++runs;
    again.Set(timers.now());
  });
  again.Set(timers.now());
  timers.RunDue();
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(timers.next(), timers.now());
}

TEST(Deadlines, ThoseThatAreDueRunInOrderOfTime) {
  Timers timers;
  std::vector<int> keys;
  Deadlines<int> deadlines(timers, [&](int key) { keys.push_back(key); });
  for (const int key : {3, 1, 9, 2}) deadlines.Add(Time(key), key);
  timers.SetNow(Time(3));
  timers.RunDue();
  EXPECT_EQ(keys, (std::vector{1, 2, 3}));
  EXPECT_EQ(timers.next(), Time(9));
}

}  // namespace
}  // namespace freeflow
