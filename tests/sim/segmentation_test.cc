// A program cannot tell that its messages are cut, whatever happens between two pieces.
#include "tests/sim/load.h"
#include "tests/sim/piped_nics.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;

enum class Transport : uint8_t { kHardware, kSoft, kWire };

struct PipesIfNeeded {
  Cluster::MakeNic NicsFor(Transport transport) {
    if (transport == Transport::kWire) return PipedNics(pipes);
    return transport == Transport::kSoft ? soft::MakeNic : FakeNics(1);
  }
  Pipes pipes{1, {}};
};

// The limit spreads a message over tens of milliseconds.
class Cutting : public testing::WithParamInterface<Transport>,
                protected PipesIfNeeded,
                public Scenario {
 protected:
  static constexpr uint32_t kLength = kMiB + 12'345;

  Cutting() : Scenario(NicsFor(GetParam())) {
    Connect();
    a_.node().shard().Grant(a_.container, {.terms = {.limit = {kGbit / 10}}});
    FillPattern(source_.Bytes(0, kLength), 5);
  }

  // From three parts, whose ends are not those of pieces.
  void Post(uint64_t id, Opcode opcode, const Program::Region& local, uint64_t remote_offset = 0,
            uint8_t flags = send_flag::kSignalled) {
    ASSERT_TRUE(a_.PostSend(
        a_.qp,
        {.opcode = opcode,
         .flags = flags,
         .request_id = id,
         .remote_address = target_.address + remote_offset,
         .rkey = target_.key,
         .immediate = 77},
        {local.Entry(0, 7), local.Entry(7, 500'000), local.Entry(500'007, kLength - 500'007)}));
  }

  void BeginWrite() {
    Post(1, Opcode::kWrite, source_);
    Post(2, Opcode::kWrite, source_);
    cluster_.RunFor(milliseconds(30));
    ASSERT_GT(a_.Report().traffic.bytes, 0);
    ASSERT_LT(a_.Report().traffic.bytes, kLength / 2);
  }

  // All that come from now on.
  std::vector<std::pair<uint64_t, Status>> Outcomes() {
    cluster_.RunFor(std::chrono::seconds(5));
    std::vector<std::pair<uint64_t, Status>> outcomes;
    while (const auto done = a_.cq.Poll())
      outcomes.emplace_back(done->request_id, static_cast<Status>(done->status));
    return outcomes;
  }
  using Expected = std::vector<std::pair<uint64_t, Status>>;

  Program::Region source_ = a_.Register(kLength);
  Program::Region target_ = b_.Register(kLength);
};

INSTANTIATE_TEST_SUITE_P(On, Cutting,
                         testing::Values(Transport::kHardware, Transport::kSoft, Transport::kWire));

TEST_P(Cutting, EachMessageHasOneCompletionWithItsLengthAndInItsPlace) {
  const Program::Region fetched = a_.Register(kLength);
  const Program::Region inbox = b_.Register(kLength);
  b_.PostReceive(b_.qp, 8, {});
  b_.PostReceive(b_.qp, 9, {inbox.Entry(0, 70'000), inbox.Entry(70'000, kLength - 70'000)});
  Post(1, Opcode::kWrite, source_, 0, /*flags=*/0);
  Post(2, Opcode::kRead, fetched);
  Post(3, Opcode::kWriteWithImmediate, source_);
  Post(4, Opcode::kSendWithImmediate, source_);
  for (const uint64_t id : {2, 3, 4}) {
    const abi::WorkCompletion done = a_.AwaitCompletion(a_.cq);
    EXPECT_EQ(std::tuple(done.request_id, done.status, done.length), std::tuple(id, 0, kLength));
  }
  for (const uint64_t id : {8, 9}) {
    const abi::WorkCompletion done = b_.AwaitCompletion(b_.cq);
    EXPECT_EQ(std::tuple(done.request_id, done.status, done.length, done.immediate),
              std::tuple(id, 0, kLength, 77));
  }
  EXPECT_EQ(Outcomes(), Expected());
  EXPECT_FALSE(b_.cq.Poll());
  for (const auto& region : {target_, fetched, inbox})
    EXPECT_TRUE(HasPattern(region.Bytes(0, kLength), 5));

  const Traffic sent = a_.Report().traffic;
  const Traffic received = b_.Report().traffic;
  EXPECT_EQ(std::tuple(sent.requests, sent.bytes, sent.bytes_out(), sent.bytes_in()),
            std::tuple(4, 4 * kLength, 3 * kLength, kLength));
  EXPECT_EQ(
      std::tuple(received.peer_requests, received.bytes, received.bytes_in(), received.bytes_out()),
      std::tuple(4, 0, 3 * kLength, kLength));
}

TEST_P(Cutting, ASendIsCutOnlyWhereTheNicCanHideThat) {
  b_.PostReceive(b_.qp, 9, {target_.Entry(0, kLength)});
  Post(1, Opcode::kSend, source_);
  cluster_.RunFor(milliseconds(30));
  EXPECT_EQ(a_.Report().traffic.bytes == kLength, GetParam() == Transport::kHardware);
  EXPECT_EQ(Outcomes(), (Expected{{1, Status::kSuccess}}));
}

TEST_P(Cutting, AWriteThatEndsPastItsRegionFailsOnce) {
  a_.node().shard().Grant(a_.container, {});
  Post(1, Opcode::kWrite, source_, kLength / 2);
  Post(2, Opcode::kWrite, source_);
  EXPECT_EQ(Outcomes(), (Expected{{1, Status::kRemoteAccess}, {2, Status::kFlushed}}));
  EXPECT_EQ(a_.Report().traffic.errors, 1);
  EXPECT_EQ(a_.Report().failures[Raw(Status::kRemoteAccess)], 1);
}

TEST_P(Cutting, AnErrorBetweenPiecesFlushesTheMessageOnce) {
  BeginWrite();
  a_.SetState(a_.qp, QpState::kError);
  EXPECT_EQ(Outcomes(), (Expected{{1, Status::kFlushed}, {2, Status::kFlushed}}));
}

TEST_P(Cutting, ARegionThatGoesBetweenPiecesFailsTheMessage) {
  BeginWrite();
  a_.Call(abi::DeregisterMemory{source_.handle});
  EXPECT_EQ(Outcomes(), (Expected{{1, Status::kLocalProtection}, {2, Status::kFlushed}}));
}

TEST_P(Cutting, AResetBetweenPiecesForgetsTheMessage) {
  BeginWrite();
  a_.SetState(a_.qp, QpState::kReset);
  a_.ConnectTo(b_);
  Post(3, Opcode::kWrite, source_);
  EXPECT_EQ(Outcomes(), (Expected{{3, Status::kSuccess}}));
}

TEST_P(Cutting, AQpThatIsDestroyedBetweenPiecesCompletesNothing) {
  BeginWrite();
  a_.node().shard().Grant(a_.container, {});
  cluster_.RunFor(Duration(200));
  EXPECT_EQ(a_.Call(abi::DestroyQp{a_.qp.handle}).error, 0);
  EXPECT_EQ(Outcomes(), Expected());
}

TEST_P(Cutting, ADrainFinishesTheMessageThatHasBegunAndNoOther) {
  BeginWrite();
  ASSERT_EQ(a_.SetState(a_.qp, QpState::kSendQueueDrained), 0);
  EXPECT_EQ(Outcomes(), (Expected{{1, Status::kSuccess}}));
  EXPECT_TRUE(HasPattern(target_.Bytes(0, kLength), 5));
  ASSERT_EQ(a_.SetState(a_.qp, QpState::kReadyToSend), 0);
  EXPECT_EQ(Outcomes(), (Expected{{2, Status::kSuccess}}));
}

}  // namespace
}  // namespace freeflow::test
