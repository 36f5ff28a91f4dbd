#include "ffr/peers/sealed_stream.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace freeflow::router {
namespace {

using Bytes = std::vector<std::byte>;

// Takes and gives at most `most` bytes in one call.
struct Carrier final : soft::Stream {
  size_t Write(std::span<const std::span<const std::byte>> pieces) override {
    const auto taken = pieces[0].first(std::min(most, pieces[0].size()));
    bytes.insert(bytes.end(), taken.begin(), taken.end());
    return taken.size();
  }
  size_t Read(std::span<std::byte> room) override {
    const size_t count = std::min({most, room.size(), bytes.size()});
    std::copy_n(bytes.begin(), count, room.begin());
    bytes.erase(bytes.begin(), bytes.begin() + static_cast<ptrdiff_t>(count));
    return count;
  }
  void OnRejected() override {}

  Bytes bytes;
  size_t most = SIZE_MAX;
};

class Sealed : public testing::Test {
 protected:
  size_t Write(std::span<const std::byte> data) {
    const size_t half = data.size() / 2;
    return sender_.Write(std::array{data.first(half), data.subspan(half)});
  }
  Bytes Read(size_t most) {
    Bytes room(most);
    room.resize(receiver_.Read(room));
    return room;
  }
  // As it is on the wire.
  Bytes Record(std::byte filling) {
    Write(Bytes(100, filling));
    return std::exchange(carrier_.bytes, {});
  }

  Carrier carrier_;
  int forgeries_ = 0;
  SealedStream sender_{carrier_, {{1}, {2}}, [] {}};
  SealedStream receiver_{carrier_, {{2}, {1}}, [this] { ++forgeries_; }};
};

TEST_F(Sealed, BytesArriveWhateverAmountsAreWrittenCarriedAndRead) {
  std::mt19937 random(1);
  const auto amount = [&]() -> size_t { return 1 + random() % (1U << random() % 20); };
  Bytes sent(16 << 20);
  std::ranges::generate(sent, [&] { return static_cast<std::byte>(random()); });
  Bytes received;
  for (std::span<const std::byte> left = sent; received.size() < sent.size() && forgeries_ == 0;) {
    carrier_.most = amount();
    left = left.subspan(Write(left.first(std::min(left.size(), amount()))));
    std::ranges::copy(Read(amount()), std::back_inserter(received));
  }
  EXPECT_TRUE(received == sent);
}

TEST_F(Sealed, TheKeyChangesAtTheSameRecordOnBothSides) {
  for (int i = 0; i < (1 << 20) + 10; ++i) {
    const Bytes one = {static_cast<std::byte>(i)};
    Write(one);
    ASSERT_EQ(Read(1), one);
  }
}

TEST_F(Sealed, EqualDataLooksDifferentEachTime) {
  const Bytes first = Record(std::byte{7});
  EXPECT_NE(first, Record(std::byte{7}));
  EXPECT_LT(std::ranges::count(first, std::byte{7}), 10);
}

TEST_F(Sealed, NoByteOfAnAlteredRecordIsGivenOut) {
  const Bytes sound = Record(std::byte{7});
  for (size_t at = 0; at < sound.size(); ++at) {
    carrier_.bytes = sound;
    carrier_.bytes[at] ^= std::byte{1};
    carrier_.bytes.resize(1 << 17);  // for a length that has grown
    bool noticed = false;
    Bytes room(1000);
    EXPECT_EQ(SealedStream(carrier_, {{2}, {1}}, [&] { noticed = true; }).Read(room), 0);
    EXPECT_TRUE(noticed) << at;
  }
}

TEST_F(Sealed, ARepeatedRecordEndsTheStream) {
  const Bytes first = Record(std::byte{1});
  for (const Bytes& record : {first, first, Record(std::byte{2})})
    carrier_.bytes.insert(carrier_.bytes.end(), record.begin(), record.end());
  EXPECT_EQ(Read(1000), Bytes(100, std::byte{1}));
  EXPECT_EQ(Read(1000), Bytes());
  EXPECT_EQ(forgeries_, 1);
}

}  // namespace
}  // namespace freeflow::router
