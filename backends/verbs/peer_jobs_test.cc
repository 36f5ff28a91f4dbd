#include "backends/verbs/peer_jobs.h"

#include <gtest/gtest.h>

#include <future>

namespace freeflow::verbs {
namespace {

class PeerJobsTest : public testing::Test {
 protected:
  bool RunUntil(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    for (; !condition() && std::chrono::steady_clock::now() < deadline; std::this_thread::yield())
      workers_.RunSequels();
    return condition();
  }

  Workers workers_;
  PeerJobs jobs_{workers_};
};

TEST_F(PeerJobsTest, AbsentPeersHoldUpNoOtherWorkAndEachIsTriedOnce) {
  std::promise<void> timeout;
  const std::shared_future<void> timed_out = timeout.get_future();
  std::atomic<int> tries = 0;
  int refusals = 0;
  for (uint32_t i = 0; i < 800; ++i) {
    const auto wait = [&] {
      ++tries;
      timed_out.wait();
      return ETIMEDOUT;
    };
    jobs_.Run(Gid::FromIpv4(i % 8), wait, [&](int error) { refusals += error == ETIMEDOUT; });
  }
  int done = 0;
  for (int i = 0; i < 100; ++i) {
    jobs_.Run(Gid::FromIpv4(9), [] { return 0; }, [&](int error) { done += error == 0; });
    workers_.Run([&]() -> Workers::Sequel { return [&] { ++done; }; });
  }
  EXPECT_TRUE(RunUntil([&] { return done == 200; }));
  timeout.set_value();
  EXPECT_TRUE(RunUntil([&] { return refusals == 800; }));
  EXPECT_EQ(tries, 8);
}

}  // namespace
}  // namespace freeflow::verbs
