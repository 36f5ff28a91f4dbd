// Routers that find each other, on loopback.
#include "ffr/peers/peer_links.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <bit>
#include <csignal>
#include <fstream>

#include "ffo/base/names/node_address.h"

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
  return ffo::NodeAt(address);
}

ffo::Token TokenOf(std::string_view text) {
  const std::string path = testing::TempDir() + "token";
  std::ofstream(path) << text;
  return *ffo::Token::FromFile(path);
}

struct Member {
  Member(EventLoop& loop, NodeId at, std::string_view token = kToken)
      : node(at),
        links(loop, {[this](NodeId, bool up) { reachable = up; },
                     [this](NodeId, const Frame& frame) {
                       messages.push_back(std::get<peer::Message>(frame));
                     }}) {
    EXPECT_TRUE(links.Listen(at, {{{.mtu = 3}, {.mtu = 4}}}, {}, TokenOf(token)));
  }

  NodeId node;
  std::vector<peer::Message> messages;
  bool reachable = false;
  PeerLinks links;
};

class PeerLinksTest : public testing::Test {
 protected:
  PeerLinksTest() {
    std::signal(SIGPIPE, SIG_IGN);
    a_.links.SetHosts({a_.node, b_node_});
  }

  bool RunUntil(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!condition() && std::chrono::steady_clock::now() < deadline) {
      a_.links.Flush();
      if (b_) b_->links.Flush();
      loop_->WaitUntil(Now() + std::chrono::milliseconds(10));
      loop_->Dispatch();
    }
    return condition();
  }

  std::unique_ptr<EventLoop> loop_ = std::move(*EventLoop::Create());
  Member a_{*loop_, FreeLoopbackPort()};
  const NodeId b_node_ = FreeLoopbackPort();
  std::optional<Member> b_;
};

TEST_F(PeerLinksTest, RoutersThatDialEachOtherAgreeOnALinkAfterEveryRestart) {
  for (int run = 0; run < 3; ++run) {
    b_.emplace(*loop_, b_node_).links.SetHosts({a_.node});
    a_.links.SetHosts({b_node_});
    ASSERT_TRUE(RunUntil([&] {
      a_.links.Send(b_node_, peer::Unlink{.severed = true});
      return b_->messages.size() > 100;
    }));
    EXPECT_TRUE(std::get<peer::Unlink>(b_->messages[0]).severed);
    ASSERT_EQ(a_.links.PortsOf(b_node_).CountShards(), 2);
    EXPECT_EQ(a_.links.PortsOf(b_node_).all[1].mtu, 4);
    b_.reset();
    ASSERT_TRUE(RunUntil([&] { return !a_.reachable; }));
  }
  a_.links.SetHosts({});
  EXPECT_TRUE(RunUntil([&] { return a_.links.Problems().empty(); }));
}

TEST_F(PeerLinksTest, MoreMessagesThanASocketHoldsComeWholeAndInOrder) {
  constexpr uint32_t kCount = 100'000;
  b_.emplace(*loop_, b_node_);
  ASSERT_TRUE(RunUntil([&] { return a_.reachable; }));
  const peer::Connection connection{
      kBlue, {kAddress, VirtualQpn{5}}, {kAddress.LinkLocalAlias(), VirtualQpn{6}}};
  const peer::End end{{kAddress, 1, 2, 3, 4}, PhysicalQpn{7}, peer::DomainId{8}, 9};
  for (uint64_t i = 0; i < kCount; ++i)
    a_.links.Send(b_node_, peer::Handshake{connection, end, i, false, true});
  ASSERT_TRUE(RunUntil([&] { return b_->messages.size() == kCount; }));
  for (uint64_t i = 0; i < kCount; ++i) {
    const auto& link = std::get<peer::Handshake>(b_->messages[i]);
    ASSERT_TRUE(link.receiving_from == i && link.end == end &&
                link.connection.to == connection.to && link.retries_for_ever);
  }
}

TEST_F(PeerLinksTest, ARouterWithAnotherTokenGetsNoLinkAndTheReasonIsGiven) {
  b_.emplace(*loop_, b_node_, std::string(32, 'x'));
  EXPECT_TRUE(RunUntil(
      [&] { return a_.links.Problems().at(b_node_).find("another token") != std::string::npos; }));
  EXPECT_FALSE(a_.reachable || b_->reachable);
}

TEST(Frames, CountsKeepEveryField) {
  const auto carried = []<typename Kind>(const Kind& sent) {
    return std::get<Kind>(std::get<peer::Message>(*Decode(Encode(peer::Message(sent)))));
  };
  const peer::TrafficReport traffic_report =
      carried(peer::TrafficReport{{kBlue, {}, {kAddress, VirtualQpn{1}}}, 2, 3, 4});
  EXPECT_EQ(traffic_report.connection.to, (peer::QpName{kAddress, VirtualQpn{1}}));
  EXPECT_EQ(
      std::tuple(traffic_report.requests, traffic_report.sent_bytes, traffic_report.fetched_bytes),
      std::tuple(2, 3, 4));
  const peer::Demand demand = carried(peer::Demand{kBlue, {5, 6}, {UINT64_MAX, 7}, 8});
  EXPECT_EQ(std::tuple(demand.tenant, demand.sent, demand.wanted, demand.shard),
            std::tuple(kBlue, Limit{5, 6}, Limit{UINT64_MAX, 7}, 8));
}

TEST(Frames, APauseKeepsEveryField) {
  const auto fields = [](const peer::Pause& of) {
    return std::tuple(of.connection.to, of.nonce, of.peer_nonce, of.stage, of.wants_answer,
                      of.may_be_stuck, of.delivered);
  };
  for (const std::optional<uint32_t> delivered : {std::optional<uint32_t>(), {0}, {7}}) {
    const peer::Pause sent{{kBlue, {}, {kAddress}},
                           2,
                           3,
                           peer::Pause::Stage::kSettled,
                           !delivered,
                           !!delivered,
                           delivered};
    const auto got =
        std::get<peer::Pause>(std::get<peer::Message>(*Decode(Encode(peer::Message(sent)))));
    EXPECT_TRUE(fields(got) == fields(sent));
  }
}

TEST(Frames, ACallKeepsEveryField) {
  const cm::Message sent{cm::Message::Kind::kEnd,
                         true,
                         3,
                         true,
                         {4, 5, 6, 7, 8, 9, 10, 11, 2, 0, {12, 13}},
                         kBlue,
                         cm::PortSpace::kUdp,
                         QpType::kUd,
                         {kAddress, 14},
                         {Gid{{15}}, 16},
                         false,
                         -17,
                         cm::Cause::kRules};
  const auto got =
      std::get<cm::Message>(std::get<peer::Message>(*Decode(Encode(peer::Message(sent)))));
  const auto fields = [](const cm::Message& of) {
    return std::tuple(of.kind, of.to_caller, of.call, of.wants_answer,
                      std::bit_cast<std::array<char, sizeof of.offer>>(of.offer), of.tenant,
                      of.space, of.type, of.from.address, of.from.port, of.to.address, of.to.port,
                      of.status, of.cause);
  };
  EXPECT_TRUE(fields(got) == fields(sent));
}

}  // namespace
}  // namespace freeflow::router
