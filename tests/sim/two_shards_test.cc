// Two shards on two threads, under the thread sanitizer. They share only the soft NICs' fabric and
// their messages.
#include <gtest/gtest.h>

#include <thread>

#include "backends/conformance/pattern.h"
#include "backends/soft/soft_nic.h"
#include "tests/sim/program.h"

namespace freeflow::test {
namespace {

constexpr size_t kBytes = 300'000;  // more than one slice
constexpr uint64_t kRounds = 16;

struct Side {
  Side(Cluster& cluster, uint32_t index) : program(cluster, index, index + 1) {}

  Program program;
  Program::Region exposed = program.Register(2 * kBytes);  // one half to write, one to read
  Program::Cq cq = program.CreateCq();
  Program::Qp qp = program.CreateQp(cq);
  Program::Qp reader = program.CreateQp(cq);  // fails now and then, and starts again
  Program::Qp server = program.CreateQp(cq);  // for the other side's reader
  std::atomic<bool> done{false};
};

// The region goes while the other thread may be copying into its memory, which this
// thread then overwrites and frees.
void DeregisterUnderARead(Side& own, const Side& peer, uint64_t round) {
  Program& program = own.program;
  const Program::Region target = program.Register(kBytes);
  program.PostSend(own.reader,
                   {.opcode = Opcode::kRead,
                    .flags = send_flag::kSignalled,
                    .remote_address = peer.exposed.address + kBytes,
                    .rkey = peer.exposed.key},
                   {target.Entry(0, kBytes)});
  uint64_t polls = round % 8;
  program.await([&] { return polls-- == 0; });
  EXPECT_EQ(program.Call(abi::DeregisterMemory{target.handle}).error, 0);
  FillPattern(target.Bytes(0, kBytes), round);
  program.AwaitCompletion(own.cq);
  EXPECT_TRUE(HasPattern(target.Bytes(0, kBytes), round));
}

void Work(Side& own, const Side& peer) {
  Program& program = own.program;
  Time now = std::chrono::seconds(1);
  program.await = [&](const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!condition()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      program.node().Step(now += std::chrono::microseconds(10));
      std::this_thread::yield();
    }
    return true;
  };
  program.attributes.timeout = 0;  // the two clocks run apart
  program.Connect(own.qp, peer.program.address, peer.qp.qpn);
  program.Connect(own.reader, peer.program.address, peer.server.qpn);
  program.Connect(own.server, peer.program.address, peer.reader.qpn);

  for (uint64_t round = 0; round < kRounds; ++round) {
    const Program::Region buffers = program.Register(3 * kBytes);
    FillPattern(buffers.Bytes(0, kBytes), round);
    const abi::SendWqe rdma{.remote_address = peer.exposed.address, .rkey = peer.exposed.key};
    abi::SendWqe read = rdma;
    read.opcode = Opcode::kRead;
    program.PostSend(own.qp, rdma, {buffers.Entry(0, kBytes)});
    program.PostSend(own.qp, read, {buffers.Entry(kBytes, kBytes)});
    program.PostSend(own.qp, {.opcode = Opcode::kSend, .flags = send_flag::kSignalled},
                     {buffers.Entry(0, kBytes)});
    program.PostReceive(own.qp, round, {buffers.Entry(2 * kBytes, kBytes)});
    for (int i = 0; i < 2; ++i)
      EXPECT_EQ(program.AwaitCompletion(own.cq).status, Raw(Status::kSuccess));
    EXPECT_TRUE(HasPattern(buffers.Bytes(kBytes, kBytes), round));
    EXPECT_TRUE(HasPattern(buffers.Bytes(2 * kBytes, kBytes), round));
    EXPECT_EQ(program.Call(abi::DeregisterMemory{buffers.handle}).error, 0);

    DeregisterUnderARead(own, peer, round);
    program.SetState(own.reader, QpState::kReset);
    program.Connect(own.reader, peer.program.address, peer.server.qpn);
  }
  own.done = true;
  EXPECT_TRUE(program.await([&] { return peer.done.load(); }));
}

TEST(TwoShards, ExchangeDataWhileRegionsComeAndGo) {
  Cluster cluster(2, 1, soft::MakeNic);
  Side first(cluster, 0);
  Side second(cluster, 1);
  const std::jthread other([&] { Work(second, first); });
  Work(first, second);
}

}  // namespace
}  // namespace freeflow::test
