#include "ffo/base/os/packet_socket.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>

namespace freeflow::os {
namespace {

TEST(PacketSocket, LastWordsArriveThoughThePeerLeftAPacketUnread) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
  const UniqueFd near(ends[0]);
  {
    const UniqueFd far(ends[1]);
    ASSERT_TRUE(SendPacket(near.get(), std::array{std::byte{1}}));
    ASSERT_TRUE(SendPacket(far.get(), std::array{std::byte{2}}, std::array{STDERR_FILENO}));
  }
  std::array<std::byte, 1> buffer{};
  const Packet last = ReceivePacket(near.get(), buffer);
  EXPECT_EQ(last.kind, Packet::Kind::kData);
  EXPECT_EQ(buffer[0], std::byte{2});
  EXPECT_EQ(last.descriptors.size(), 1U);
  EXPECT_EQ(ReceivePacket(near.get(), buffer).kind, Packet::Kind::kClosed);
}

}  // namespace
}  // namespace freeflow::os
