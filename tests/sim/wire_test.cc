// The NICs of two hosts, and what can go wrong between them.
#include <cstring>

#include "backends/sim/schemes/schemes.h"
#include "backends/soft/frame.h"
#include "tests/seeds.h"
#include "tests/sim/piped_nics.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

using std::chrono::seconds;

struct WithPipes {
  Pipes pipes{1, {}};
};

class Wire : protected WithPipes, public Scenario {
 protected:
  Wire() : Scenario(PipedNics(pipes)) {
    a_.attributes.timeout = 17;  // 4.3 s in all
    Connect();
    EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  }
};

TEST_F(Wire, APartitionInsideTheRetryTimeLosesNothing) {
  b_.PostReceive(b_.qp, 1, {b_.region.Entry(0, Party::kBytes)});
  b_.PostReceive(b_.qp, 2, {b_.region.Entry(0, Party::kBytes)});
  pipes.SetCut(true);
  a_.PostMessage(1);
  cluster_.RunFor(seconds(4));
  EXPECT_FALSE(a_.cq.Poll());
  pipes.SetCut(false);
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
  EXPECT_EQ(b_.AwaitStatus(), Status::kSuccess);
  cluster_.RunFor(seconds(1));
  EXPECT_FALSE(b_.cq.Poll());
}

TEST_F(Wire, ALongerPartitionGivesRetryExceededAfterTheRetryTime) {
  pipes.SetCut(true);
  const Time start = cluster_.now();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kRetryExceeded);
  EXPECT_GE(cluster_.now() - start, 8 * AckTimeout(17));
  EXPECT_LT(cluster_.now() - start, 9 * AckTimeout(17));
}

TEST_F(Wire, AQpWhosePeerPostsNoReceivesHoldsUpNoOther) {
  Program::Qp stalled = a_.CreateQp(a_.cq);
  Program::Qp deaf = b_.CreateQp(b_.cq);
  a_.Connect(stalled, b_.address, deaf.qpn);
  b_.Connect(deaf, a_.address, stalled.qpn);
  constexpr size_t kSize = 2 * size_t{soft::kWindowBytes};
  const Program::Region source = a_.Register(kSize);
  FillPattern(source.Bytes(0, kSize), 5);
  a_.PostSend(stalled, {.opcode = Opcode::kSend}, {source.Entry(0, kSize)});
  for (int i = 0; i < 100; ++i) ASSERT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  const Program::Region target = b_.Register(kSize);
  b_.PostReceive(deaf, 1, {target.Entry(0, kSize)});
  EXPECT_EQ(b_.AwaitStatus(), Status::kSuccess);
  EXPECT_TRUE(HasPattern(target.Bytes(0, kSize), 5));
}

TEST_F(Wire, ALateReceiverCostsTheLinkNoPayloadAgain) {
  constexpr size_t kSize = soft::kWireSliceBytes;
  constexpr int kMessages = 12;
  const Program::Region source = a_.Register(kSize);
  const Program::Region target = b_.Register(kSize);
  FillPattern(source.Bytes(0, kSize), 5);
  for (int i = 0; i < kMessages; ++i)
    a_.PostSend(a_.qp, {.opcode = Opcode::kSend}, {source.Entry(0, kSize)});
  cluster_.RunFor(seconds(1));
  const uint64_t before = pipes.bytes_written();
  cluster_.RunFor(seconds(60));
  EXPECT_LT(pipes.bytes_written() - before, kSize / 4);
  for (int i = 0; i < kMessages; ++i) {
    b_.PostReceive(b_.qp, i, {target.Entry(0, kSize)});
    EXPECT_EQ(b_.AwaitStatus(), Status::kSuccess);
    cluster_.RunFor(seconds(1));
  }
  EXPECT_TRUE(HasPattern(target.Bytes(0, kSize), 5));
  EXPECT_LT(pipes.bytes_written() - before, 2 * kSize * kMessages + kSize);
}

TEST_F(Wire, MalformedFramesEndTheStreamAndTheNextOneServes) {
  using Kind = soft::Frame::Kind;
  const uint8_t write = Raw(Opcode::kWrite);
  uint64_t count = 0;
  for (const soft::Frame& frame : std::vector<soft::Frame>{
           {.kind = Kind{9}},
           {.kind = Kind::kProbe, .code = 200, .type = QpType::kRc, .length = 8},
           {.kind = Kind::kDatagram, .payload_bytes = UINT32_MAX},
           {.kind = Kind::kRequest, .code = 200, .type = QpType::kRc},
           {.kind = Kind::kRequest, .code = write, .type = QpType::kRc, .length = 8},
           {.kind = Kind::kRequest, .code = write, .type = QpType::kRc, .offset = 1 << 20}}) {
    pipes.Inject(std::as_bytes(std::span(&frame, 1)));
    cluster_.RunFor(seconds(1));
    EXPECT_EQ(pipes.rejections(), ++count);
    pipes.SetCut(false);
    EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  }
}

void MoveLongMessagesAndCount(uint64_t seed, const Cluster::MakeNic& make_nic) {
  constexpr size_t kSize = 5 * soft::kWireSliceBytes + 17;
  Cluster cluster(2, seed, make_nic);
  Party a(cluster, 0, 1);
  Party b(cluster, 1, 2);
  a.ConnectTo(b);
  b.ConnectTo(a);
  const Program::Region near = a.Register(2 * kSize);
  const Program::Region far = b.Register(kSize);
  for (uint64_t round = 0; round < 10; ++round) {
    FillPattern(near.Bytes(0, kSize), round);
    b.PostReceive(b.qp, round, {far.Entry(0, kSize)});
    a.PostSend(a.qp, {.opcode = Opcode::kSend}, {near.Entry(0, kSize)});
    const struct {
      abi::AtomicOperands operands;
      abi::Sge result;
    } add{{1, 0}, a.region.Entry(0, 8)};
    a.PostSend(a.qp,
               {.opcode = Opcode::kFetchAndAdd,
                .count = 1,
                .remote_address = b.region.address,
                .rkey = b.region.key},
               std::as_bytes(std::span(&add, 1)));
    a.PostSend(a.qp,
               {.opcode = Opcode::kRead,
                .flags = send_flag::kSignalled,
                .remote_address = far.address,
                .rkey = far.key},
               {near.Entry(kSize, kSize)});
    ASSERT_EQ(a.AwaitStatus(), Status::kSuccess);
    EXPECT_EQ(b.AwaitCompletion(b.cq).request_id, round);
    EXPECT_TRUE(HasPattern(near.Bytes(kSize, kSize), round));
    EXPECT_EQ(std::memcmp(a.region.memory.data, &round, sizeof round), 0);
  }
}

TEST(BreakingWire, LongMessagesAndAtomicsTakeEffectExactlyOnce) {
  uint64_t breaks = 0;
  ForEachSeed(20, [&](uint64_t seed) {
    Pipes pipes(seed, {.breaks_once_in = 6});
    MoveLongMessagesAndCount(seed, PipedNics(pipes));
    breaks += pipes.breaks();
  });
  EXPECT_GT(breaks, 0);
}

TEST(LossyFabric, LongMessagesAndAtomicsTakeEffectExactlyOnce) {
  uint64_t timeouts = 0;
  ForEachSeed(12, [&](uint64_t seed) {
    const std::vector<congestion::Scheme>& schemes = congestion::Schemes();
    RoceNics nics(
        seed, seed % 2 == 0 ? 0.002 : 0.05,
        {.selective_repeat = seed / 2 % 2 == 0, .scheme = &schemes[seed % schemes.size()]});
    MoveLongMessagesAndCount(seed, NicsOn(nics));
    EXPECT_GT(nics.network.counters.resent_packets, 0);
    timeouts += nics.network.counters.timeouts;
  });
  EXPECT_GT(timeouts, 0);
}

}  // namespace
}  // namespace freeflow::test
