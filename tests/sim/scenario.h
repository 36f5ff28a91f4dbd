// The setting of most simulated tests: two programs on two nodes with fake NICs, ready to connect.
#pragma once

#include <gtest/gtest.h>

#include "backends/conformance/pattern.h"
#include "tests/nic/fake_nic.h"
#include "tests/sim/program.h"

namespace freeflow::test {

inline Cluster::MakeNic FakeNics(uint64_t seed) {
  return [seed](soft::Fabric& fabric, uint32_t port) {
    return std::make_unique<FakeNic>(fabric, port, seed * 16 + port);
  };
}

inline FakeNic& FakeNicOf(Node& node) { return dynamic_cast<FakeNic&>(node.nic()); }

// A program with one of everything.
struct Party : Program {
  static constexpr size_t kBytes = 4096;

  using Program::Program;

  Status Write(uint64_t remote_address, VirtualKey key) {
    PostSend(qp,
             {.opcode = Opcode::kWrite,
              .flags = send_flag::kSignalled,
              .remote_address = remote_address,
              .rkey = key},
             {region.Entry(0, kBytes)});
    return AwaitStatus();
  }
  Status WriteTo(const Region& target) { return Write(target.address, target.key); }
  void PostMessage(uint64_t id) {
    PostSend(qp, {.opcode = Opcode::kSend, .flags = send_flag::kSignalled, .request_id = id},
             {region.Entry(0, kBytes)});
  }
  Status AwaitStatus() { return static_cast<Status>(AwaitCompletion(cq).status); }
  Qp CreateUdQp() {
    Qp made = CreateQp(cq, QpType::kUd);
    Connect(made, {}, {});
    return made;
  }
  void SendDatagram(Qp& from, const Gid& to, VirtualQpn qpn, uint32_t qkey, const abi::Sge& data) {
    const struct {
      abi::DatagramOperands operands;
      abi::Sge data;
    } payload{{{.destination = to, .is_global = 1, .port = abi::kPort}, qpn}, data};
    PostSend(from, {.opcode = Opcode::kSend, .count = 1, .rkey = VirtualKey{qkey}},
             std::as_bytes(std::span(&payload, 1)));
  }
  void ConnectTo(const Party& peer) { Connect(qp, peer.address, peer.qp.qpn); }
  bool Untouched() const {
    return std::ranges::count(region.Bytes(0, kBytes), std::byte{0}) == kBytes;
  }

  Region region = Register(kBytes);
  Cq cq = CreateCq();
  Qp qp = CreateQp(cq);
};

class Scenario : public testing::Test {
 protected:
  explicit Scenario(const Cluster::MakeNic& make_nic = FakeNics(1)) : cluster_(3, 1, make_nic) {
    FillPattern(a_.region.Bytes(0, Party::kBytes), 1);
  }

  void Connect() {
    a_.ConnectTo(b_);
    b_.ConnectTo(a_);
  }
  bool Arrived() const { return HasPattern(b_.region.Bytes(0, Party::kBytes), 1); }

  Cluster cluster_;
  Party a_{cluster_, 0, 1};
  Party b_{cluster_, 1, 2};
};

}  // namespace freeflow::test
