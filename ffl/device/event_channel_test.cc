#include "ffl/device/event_channel.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <map>
#include <optional>

namespace freeflow::ffl {
namespace {

class UnreadChannel : public testing::Test {
 protected:
  UnreadChannel() {
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends_.data());
    channel_.emplace(ends_[0], ends_[1], sizeof(uint64_t));
  }
  ~UnreadChannel() override { close(ends_[0]); }

  void Raise(uint64_t cookie) { channel_->Append(std::as_bytes(std::span(&cookie, 1))); }
  std::map<uint64_t, uint32_t> ReadAll() const {
    std::map<uint64_t, uint32_t> counts;
    for (uint64_t cookie = 0; recv(ends_[0], &cookie, sizeof cookie, MSG_DONTWAIT) > 0;)
      ++counts[cookie];
    return counts;
  }

  std::array<int, 2> ends_{};
  std::optional<EventChannel> channel_;
};

TEST_F(UnreadChannel, KeepsEveryEventWhileTheyFit) {
  for (int i = 0; i < 10'000; ++i) Raise(1);
  EXPECT_EQ(ReadAll()[1], 10'000U);
}

TEST_F(UnreadChannel, KeepsAnEventOfEachObjectAndAccountsForTheRest) {
  constexpr uint32_t kEvents = 90'000;
  Raise(1);
  for (uint32_t i = 0; i < kEvents; ++i) Raise(2);
  Raise(3);
  std::map<uint64_t, uint32_t> read = ReadAll();
  EXPECT_EQ(read[1] + read[3], 2U);
  EXPECT_GE(read[2], 1U);
  EXPECT_EQ(read[2] + channel_->Withdraw(2), kEvents);
  EXPECT_EQ(channel_->Withdraw(2), 0U);
}

TEST_F(UnreadChannel, HoldsAnEventOfAsManyCqsAsAContainerHas) {
  constexpr uint64_t kCqs = 32'768;
  for (uint64_t cookie = 0; cookie < kCqs; ++cookie) Raise(cookie);
  EXPECT_EQ(ReadAll().size(), kCqs);
}

}  // namespace
}  // namespace freeflow::ffl
