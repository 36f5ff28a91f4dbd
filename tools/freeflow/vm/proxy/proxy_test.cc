#include "tools/freeflow/vm/proxy/proxy.h"

#include <gtest/gtest.h>

#include "ffo/base/os/packet_socket.h"
#include "tools/freeflow/vm/link/port.h"

namespace freeflow::vm {
namespace {

// An agent ignores all before its welcome, so it would wait for a lost one for ever.
TEST(Proxy, ALateResetFollowsAWelcomeThatTheGuestHasYetToRead) {
  const std::unique_ptr<EventLoop> loop = *EventLoop::Create();
  os::SocketPair port = *os::MakeSocketPair(SOCK_STREAM | SOCK_NONBLOCK);
  const std::string backlog(4096, '\xff');
  while (write(port.near.get(), backlog.data(), backlog.size()) > 0) {
  }
  Proxy proxy(*loop, {.folder = testing::TempDir(), .ram = -1}, std::move(port.near));

  frames::FromGuest greeting;
  greeting.mutable_greeting()->set_version(kVersion);
  greeting.mutable_greeting()->set_nonce(7);
  std::string bytes;
  AppendFrame(greeting.SerializeAsString(), bytes);
  ASSERT_EQ(write(port.far.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  loop->WaitUntil(kNever);
  loop->Dispatch();
  proxy.Reset("the agent before it has closed the port");

  std::vector<uint64_t> welcomes;
  bool is_reset = false;
  const Wire guest(
      *loop, std::move(port.far),
      [&](std::string_view received) {
        frames::FromHost frame;
        if (!frame.ParseFromString(std::string(received))) return;
        if (frame.has_welcome()) welcomes.push_back(frame.welcome().nonce());
        is_reset = frame.has_reset();
      },
      [] {});
  RunUntil(*loop, [&] { return is_reset; });
  EXPECT_EQ(welcomes, std::vector<uint64_t>{7});
}

}  // namespace
}  // namespace freeflow::vm
