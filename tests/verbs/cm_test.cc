// RDMA-CM, with both ends in one process.
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>

#include <cstring>
#include <string>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;
using CmChannel = std::shared_ptr<rdma_event_channel>;
using Id = Owned<rdma_cm_id>;

constexpr int kNoListener = 8;
constexpr int kByProgram = 28;

CmChannel NewChannel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  Require(channel != nullptr, "rdma_create_event_channel");
  return {channel, rdma_destroy_event_channel};
}

Id Adopt(rdma_cm_id* id) {
  return Own<rdma_cm_id>(
      id,
      [](rdma_cm_id* unused) {
        if (unused->qp != nullptr) rdma_destroy_qp(unused);
        return rdma_destroy_id(unused);
      },
      "rdma_destroy_id");
}

Id NewId(const CmChannel& channel, rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = nullptr;
  Require(rdma_create_id(channel.get(), &id, nullptr, space) == 0, "rdma_create_id");
  return Adopt(id);
}

int ErrorOf(int result) { return result == 0 ? 0 : errno; }

int Bind(const Id& id, sockaddr_in address) {
  return ErrorOf(rdma_bind_addr(id.get(), reinterpret_cast<sockaddr*>(&address)));
}

template <typename T>
int Set(const Id& id, int option, T value) {
  return ErrorOf(rdma_set_option(id.get(), RDMA_OPTION_ID, option, &value, sizeof value));
}

void AddQp(const Id& id) {
  ibv_qp_init_attr init{.cap = {4, 4, 1, 1}, .qp_type = id->qp_type};
  Require(rdma_create_qp(id.get(), nullptr, &init) == 0, "rdma_create_qp");
}

// Acknowledged already.
struct Event : rdma_cm_event {
  std::string data;
};

Event Next(const CmChannel& channel, rdma_cm_event_type expected) {
  rdma_cm_event* got = nullptr;
  Require(IsReadable(channel->fd) && rdma_get_cm_event(channel.get(), &got) == 0,
          "rdma_get_cm_event");
  const rdma_conn_param& said = got->param.conn;
  Event event{*got, {static_cast<const char*>(said.private_data), said.private_data_len}};
  rdma_ack_cm_event(got);
  EXPECT_STREQ(rdma_event_str(event.event), rdma_event_str(expected)) << event.status;
  return event;
}

std::string Padded(std::string text, size_t length) {
  return text.append(length - text.size(), '\0');
}

class Cm : public testing::Test {
 protected:
  // `port` is in network order.
  sockaddr_in At(uint16_t port) const {
    sockaddr_in address{AF_INET, port};
    std::memcpy(&address.sin_addr, &device_.gid.raw[12], sizeof address.sin_addr);
    return address;
  }

  void Listen(rdma_port_space space = RDMA_PS_TCP, int backlog = 0) {
    listener_ = NewId(server_, space);
    Require(Bind(listener_, {AF_INET}) == 0 && rdma_listen(listener_.get(), backlog) == 0,
            "rdma_listen");
  }

  void Resolve(const Id& id, sockaddr_in to) {
    Require(rdma_resolve_addr(id.get(), nullptr, reinterpret_cast<sockaddr*>(&to), 10'000) == 0,
            "rdma_resolve_addr");
    Next(client_, RDMA_CM_EVENT_ADDR_RESOLVED);
    Require(rdma_resolve_route(id.get(), 10'000) == 0, "rdma_resolve_route");
    Next(client_, RDMA_CM_EVENT_ROUTE_RESOLVED);
    AddQp(id);
  }

  // Ready to connect to the listener.
  Id NewCaller() {
    Id id = NewId(client_, listener_->ps);
    Resolve(id, At(rdma_get_src_port(listener_.get())));
    return id;
  }

  Id TakeRequest() {
    request_ = Next(server_, RDMA_CM_EVENT_CONNECT_REQUEST);
    Id callee = Adopt(request_.id);
    AddQp(callee);
    return callee;
  }

  Id Connect(const Id& caller) {
    EXPECT_EQ(rdma_connect(caller.get(), nullptr), 0);
    Id callee = TakeRequest();
    EXPECT_EQ(rdma_accept(callee.get(), nullptr), 0);
    Next(client_, RDMA_CM_EVENT_ESTABLISHED);
    Next(server_, RDMA_CM_EVENT_ESTABLISHED);
    return callee;
  }

  static ibv_qp_attr AttributesOf(const Id& id) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr init{};
    EXPECT_EQ(ibv_query_qp(id->qp, &attributes, IBV_QP_STATE | IBV_QP_AV, &init), 0);
    return attributes;
  }

  Device device_;
  CmChannel server_ = NewChannel();
  CmChannel client_ = NewChannel();
  Id listener_;
  Event request_{};
};

TEST_F(Cm, PortZeroGivesAFreeOneAndOnlyAnAddressGivesADevice) {
  const Id anywhere = NewId(server_);
  const Id here = NewId(server_);
  ASSERT_EQ(Bind(anywhere, {AF_INET}), 0);
  ASSERT_EQ(Bind(here, At(0)), 0);
  EXPECT_NE(rdma_get_src_port(anywhere.get()), 0);
  EXPECT_NE(rdma_get_src_port(here.get()), rdma_get_src_port(anywhere.get()));
  EXPECT_EQ(anywhere->verbs, nullptr);
  EXPECT_NE(here->verbs, nullptr);
  EXPECT_EQ(Bind(here, At(0)), EINVAL);
  EXPECT_NE(Bind(NewId(server_), {AF_INET, 0, {inet_addr("203.0.113.77")}}), 0);
}

TEST_F(Cm, APortIsTakenInItsOwnSpaceUntilItsIdGoes) {
  Listen();
  const sockaddr_in address = At(rdma_get_src_port(listener_.get()));
  EXPECT_EQ(Bind(NewId(client_), address), EADDRNOTAVAIL) << "its holder has a wildcard";
  EXPECT_EQ(Bind(NewId(client_, RDMA_PS_UDP), address), 0);
  listener_.reset();
  EXPECT_EQ(Bind(NewId(client_), address), 0);
}

TEST_F(Cm, IdsThatReuseAnAddressShareAPortButCannotListenOnIt) {
  const std::array ids = {NewId(server_), NewId(server_)};
  for (const Id& id : ids) {
    ASSERT_EQ(Set(id, RDMA_OPTION_ID_REUSEADDR, 1), 0);
    ASSERT_EQ(Bind(id, At(rdma_get_src_port(ids[0].get()))), 0);
  }
  EXPECT_EQ(ErrorOf(rdma_listen(ids[0].get(), 0)), EADDRINUSE);
}

TEST_F(Cm, AnIpv6WildcardCoversIpv4UnlessItKeepsToItsFamily) {
  for (const int one_family : {0, 1}) {
    const Id id = NewId(server_);
    sockaddr_in6 any{AF_INET6};
    ASSERT_EQ(Set(id, RDMA_OPTION_ID_AFONLY, one_family), 0);
    ASSERT_EQ(rdma_bind_addr(id.get(), reinterpret_cast<sockaddr*>(&any)), 0);
    const Id other = NewId(server_);
    ASSERT_EQ(Set(other, RDMA_OPTION_ID_AFONLY, 1), 0);
    EXPECT_EQ(Bind(other, At(rdma_get_src_port(id.get()))), one_family != 0 ? 0 : EADDRNOTAVAIL);
  }
}

TEST_F(Cm, EachSideLearnsTheOthersDataAndTermsAndItsQpFollowsThem) {
  Listen();
  const Id caller = NewCaller();
  rdma_conn_param asked{"hello",
                        5,
                        /*responder_resources=*/2,
                        /*initiator_depth=*/3,
                        0,
                        /*retry_count=*/4,
                        /*rnr_retry_count=*/5};
  ASSERT_EQ(rdma_connect(caller.get(), &asked), 0);
  const Id callee = TakeRequest();
  EXPECT_EQ(request_.listen_id, listener_.get());
  EXPECT_EQ(request_.data, Padded("hello", 56));
  EXPECT_EQ(request_.param.conn.qp_num, caller->qp->qp_num);
  EXPECT_EQ(request_.param.conn.responder_resources, 3);
  EXPECT_EQ(request_.param.conn.initiator_depth, 2);
  EXPECT_EQ(rdma_get_dst_port(callee.get()), rdma_get_src_port(caller.get()));
  EXPECT_EQ(callee->route.addr.dst_sin.sin_addr.s_addr, At(0).sin_addr.s_addr);

  rdma_conn_param granted{"welcome", 7, /*responder_resources=*/1, /*initiator_depth=*/2,
                          0,         0, /*rnr_retry_count=*/6};
  ASSERT_EQ(rdma_accept(callee.get(), &granted), 0);
  EXPECT_EQ(Next(client_, RDMA_CM_EVENT_ESTABLISHED).data, Padded("welcome", 196));
  Next(server_, RDMA_CM_EVENT_ESTABLISHED);
  const auto terms = [](const Id& id) {
    const ibv_qp_attr of = AttributesOf(id);
    return std::array<int, 5>{of.qp_state, of.max_rd_atomic, of.max_dest_rd_atomic, of.retry_cnt,
                              of.rnr_retry};
  };
  EXPECT_EQ(terms(caller), (std::array<int, 5>{IBV_QPS_RTS, 1, 2, 4, 6}));
  EXPECT_EQ(terms(callee), (std::array<int, 5>{IBV_QPS_RTS, 2, 1, 4, 5}));
}

TEST_F(Cm, OptionsReachTheQp) {
  Listen();
  const Id caller = NewId(client_);
  ASSERT_EQ(Set<uint8_t>(caller, RDMA_OPTION_ID_TOS, 96), 0);
  ASSERT_EQ(Set<uint8_t>(caller, RDMA_OPTION_ID_ACK_TIMEOUT, 12), 0);
  EXPECT_EQ(Set(caller, RDMA_OPTION_ID_TOS, 96), EINVAL) << "it takes one byte";
  EXPECT_EQ(Set(caller, 99, 0), ENOSYS);
  Resolve(caller, At(rdma_get_src_port(listener_.get())));
  const Id callee = Connect(caller);
  EXPECT_EQ(AttributesOf(caller).timeout, 12);
  EXPECT_EQ(AttributesOf(caller).ah_attr.grh.traffic_class, 96);
}

TEST_F(Cm, TooMuchPrivateDataIsRefused) {
  Listen();
  const std::array<char, 57> data{};
  rdma_conn_param asked{data.data(), data.size()};
  EXPECT_EQ(ErrorOf(rdma_connect(NewCaller().get(), &asked)), EINVAL);
}

TEST_F(Cm, ARejectionGivesItsReasonAndData) {
  Listen();
  const Id caller = NewCaller();
  const Id late = NewCaller();
  ASSERT_EQ(rdma_connect(caller.get(), nullptr), 0);
  ASSERT_EQ(rdma_reject(TakeRequest().get(), "full", 4), 0);
  const Event rejection = Next(client_, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejection.status, kByProgram);
  EXPECT_EQ(rejection.data, Padded("full", 148));

  listener_.reset();
  ASSERT_EQ(rdma_connect(late.get(), nullptr), 0);
  EXPECT_EQ(Next(client_, RDMA_CM_EVENT_REJECTED).status, kNoListener);
}

TEST_F(Cm, AListenerThatGoesRejectsTheRequestsThatItHasNotRead) {
  Listen();
  const Id caller = NewCaller();
  ASSERT_EQ(rdma_connect(caller.get(), nullptr), 0);
  ASSERT_TRUE(IsReadable(server_->fd));
  listener_.reset();
  EXPECT_FALSE(IsReadable(server_->fd, milliseconds(0)));
  EXPECT_EQ(Next(client_, RDMA_CM_EVENT_REJECTED).status, kByProgram);
}

TEST_F(Cm, ARequestPastTheBacklogGetsInLater) {
  Listen(RDMA_PS_TCP, /*backlog=*/1);
  const std::array callers = {NewCaller(), NewCaller()};
  for (const Id& caller : callers) ASSERT_EQ(rdma_connect(caller.get(), nullptr), 0);
  EXPECT_FALSE(IsReadable(client_->fd, milliseconds(100)));
  const std::array callees = {TakeRequest(), TakeRequest()};
  EXPECT_NE(rdma_get_dst_port(callees[0].get()), rdma_get_dst_port(callees[1].get()));
}

TEST_F(Cm, BothSidesHearOfADisconnectionAndThenOfTheEndOfTimewait) {
  Listen();
  const Id caller = NewCaller();
  const Id callee = Connect(caller);
  ASSERT_EQ(rdma_disconnect(callee.get()), 0);
  Next(client_, RDMA_CM_EVENT_DISCONNECTED);
  ASSERT_EQ(rdma_disconnect(caller.get()), 0);
  Next(server_, RDMA_CM_EVENT_DISCONNECTED);
  for (const CmChannel& channel : {client_, server_}) Next(channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_F(Cm, DestroyingAnIdDisconnectsItsPeer) {
  Listen();
  Id caller = NewCaller();
  const Id callee = Connect(caller);
  caller.reset();
  EXPECT_EQ(Next(server_, RDMA_CM_EVENT_DISCONNECTED).id, callee.get());
}

TEST_F(Cm, AChannelIsReadableJustWhileEventsWaitAndTheyMoveWithTheirId) {
  ASSERT_EQ(fcntl(client_->fd, F_SETFL, O_NONBLOCK), 0);
  rdma_cm_event* none = nullptr;
  EXPECT_EQ(ErrorOf(rdma_get_cm_event(client_.get(), &none)), EAGAIN);
  const Id id = NewId(client_);
  sockaddr_in to = At(1);
  ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, reinterpret_cast<sockaddr*>(&to), 10'000), 0);
  ASSERT_TRUE(IsReadable(client_->fd));
  ASSERT_EQ(rdma_migrate_id(id.get(), server_.get()), 0);
  EXPECT_FALSE(IsReadable(client_->fd, milliseconds(0)));
  EXPECT_EQ(Next(server_, RDMA_CM_EVENT_ADDR_RESOLVED).id, id.get());
  EXPECT_FALSE(IsReadable(server_->fd, milliseconds(0)));
}

TEST_F(Cm, ADatagramLookupGivesThePeersQpOrIsTurnedDown) {
  Listen(RDMA_PS_UDP);
  const Id caller = NewCaller();
  rdma_conn_param asked{"who", 3};
  ASSERT_EQ(rdma_connect(caller.get(), &asked), 0);
  const Id callee = TakeRequest();
  EXPECT_EQ(request_.data, Padded("who", 180));
  rdma_conn_param answered{"me", 2};
  ASSERT_EQ(rdma_accept(callee.get(), &answered), 0);
  const Event found = Next(client_, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(found.data, Padded("me", 136));
  EXPECT_EQ(found.param.ud.qp_num, callee->qp->qp_num);
  EXPECT_EQ(found.param.ud.qkey, RDMA_UDP_QKEY);

  const Id second = NewCaller();
  ASSERT_EQ(rdma_connect(second.get(), &asked), 0);
  ASSERT_EQ(rdma_reject(TakeRequest().get(), nullptr, 0), 0);
  EXPECT_EQ(Next(client_, RDMA_CM_EVENT_UNREACHABLE).status, 2);
}

TEST_F(Cm, LeavingAGroupWithdrawsItsUnreadEvent) {
  const Id id = NewId(client_, RDMA_PS_UDP);
  ASSERT_EQ(Bind(id, At(0)), 0);
  sockaddr_in group{AF_INET, 0, {inet_addr("239.1.2.3")}};
  ASSERT_EQ(rdma_join_multicast(id.get(), reinterpret_cast<sockaddr*>(&group), nullptr), 0);
  ASSERT_TRUE(IsReadable(client_->fd));
  ASSERT_EQ(rdma_leave_multicast(id.get(), reinterpret_cast<sockaddr*>(&group)), 0);
  EXPECT_FALSE(IsReadable(client_->fd, milliseconds(0)));
}

}  // namespace
}  // namespace freeflow::test
