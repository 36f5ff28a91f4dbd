// Routers that find each other, on loopback.
#include "ffr/peers/mesh.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <csignal>
#include <fstream>

#include "ffr/peers/node_address.h"

namespace freeflow::router {
namespace {

constexpr TenantId kBlue{1};
constexpr Gid kAddress = Gid::FromIpv4(0x0a000001);
constexpr std::string_view kToken = "0123456789abcdef0123456789abcdef";

NodeId FreeLoopbackPort() {
  const os::UniqueFd probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return NodeAt(address);
}

std::string TokenFile(std::string_view token) {
  std::string path = testing::TempDir() + "token";
  std::ofstream(path) << token;
  return path;
}

struct Member {
  Member(EventLoop& loop, NodeId at, std::string_view token = kToken)
      : node(at),
        mesh(at, loop,
             {[this](NodeId, const peer::Message& message) { messages.push_back(message); },
              [this](NodeId, bool up) { reachable = up; }}) {
    EXPECT_FALSE(mesh.links().Listen(at, {.mtu = 3}, TokenFile(token)));
  }

  NodeId node;
  std::vector<peer::Message> messages;
  bool reachable = false;
  Mesh mesh;
};

class MeshTest : public testing::Test {
 protected:
  MeshTest() { std::signal(SIGPIPE, SIG_IGN); }

  bool RunUntil(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!condition() && std::chrono::steady_clock::now() < deadline) {
      a_.mesh.links().Flush();
      if (b_) b_->mesh.links().Flush();
      loop_->Wait(std::chrono::milliseconds(10));
      loop_->Dispatch();
    }
    return condition();
  }

  std::unique_ptr<EventLoop> loop_ = std::move(*EventLoop::Create());
  Member a_{*loop_, FreeLoopbackPort()};
  const NodeId b_node_ = FreeLoopbackPort();
  std::optional<Member> b_;
};

TEST_F(MeshTest, AddressesAreKnownWhileTheirHostHoldsThemAndIsLinked) {
  a_.mesh.links().Dial(b_node_);
  for (int run = 0; run < 2; ++run) {
    b_.emplace(*loop_, b_node_, "\xef\xbb\xbf" + std::string(kToken) + "\r\n");
    b_->mesh.links().Dial(a_.node);
    b_->mesh.Hold(kBlue, kAddress);
    ASSERT_TRUE(RunUntil([&] { return a_.mesh.Locate(kBlue, kAddress) == b_node_; }));
    EXPECT_FALSE(a_.mesh.Locate(TenantId{2}, kAddress));
    EXPECT_EQ(a_.mesh.NodesOf(kBlue).size(), 1);
    b_->mesh.Release(kBlue, kAddress);
    b_->mesh.Hold(kBlue, Gid::FromIpv4(2));
    ASSERT_TRUE(RunUntil([&] { return a_.mesh.Locate(kBlue, Gid::FromIpv4(2)).has_value(); }));
    EXPECT_FALSE(a_.mesh.Locate(kBlue, kAddress));
    b_.reset();
    ASSERT_TRUE(RunUntil([&] { return !a_.reachable; }));
    EXPECT_TRUE(a_.mesh.NodesOf(kBlue).empty());
  }
}

TEST_F(MeshTest, MoreMessagesThanASocketHoldsComeWholeAndInOrder) {
  constexpr uint32_t kCount = 100'000;
  b_.emplace(*loop_, b_node_);
  a_.mesh.links().Dial(b_node_);
  ASSERT_TRUE(RunUntil([&] { return a_.reachable; }));
  const peer::Connection connection{
      kBlue, {kAddress, VirtualQpn{5}}, {kAddress.LinkLocalAlias(), VirtualQpn{6}}};
  const peer::End end{{kAddress, 1, 2, 3, 4}, PhysicalQpn{7}, peer::DomainId{8}, 9};
  for (uint64_t i = 0; i < kCount; ++i)
    a_.mesh.links().Send(b_node_, peer::Link{connection, end, i, false, true});
  ASSERT_TRUE(RunUntil([&] { return b_->messages.size() == kCount; }));
  for (uint64_t i = 0; i < kCount; ++i) {
    const auto& link = std::get<peer::Link>(b_->messages[i]);
    ASSERT_TRUE(link.receiving_from == i && link.end == end &&
                link.connection.to == connection.to && link.retries_for_ever);
  }
}

TEST_F(MeshTest, ARouterWithAnotherTokenLearnsNothingAndIsToldWhy) {
  a_.mesh.Hold(kBlue, kAddress);
  b_.emplace(*loop_, b_node_, std::string(32, 'x'));
  b_->mesh.links().Dial(a_.node);
  EXPECT_TRUE(RunUntil([&] {
    return b_->mesh.links().peers().at(a_.node).problem.find("another token") != std::string::npos;
  }));
  EXPECT_FALSE(a_.reachable || b_->reachable || b_->mesh.Locate(kBlue, kAddress));
}

TEST(Token, AShortOneIsRefused) {
  const auto context = TlsContext::FromTokenFile(TokenFile("secret\n"));
  ASSERT_FALSE(context);
  EXPECT_NE(context.failure().message.find("openssl rand"), std::string::npos);
}

TEST(NodeAddress, HasADefaultPortAndRefusesTheRest) {
  EXPECT_EQ(FormatNode(*ParseNode("192.0.2.1")), "192.0.2.1:7460");
  EXPECT_EQ(FormatNode(*ParseNode("192.0.2.1:9")), "192.0.2.1:9");
  for (const char* bad :
       {"", "host", "0.0.0.0", "192.0.2.1:", "192.0.2.1:0", "192.0.2.1:65536", "192.0.2.1:9x"})
    EXPECT_FALSE(ParseNode(bad)) << bad;
}

}  // namespace

}  // namespace freeflow::router
