// Simulated programs that send as fast as they are let, as perftest does.
#pragma once

#include <gtest/gtest.h>

#include <deque>

#include "backends/soft/soft_nic.h"
#include "tests/sim/program.h"

namespace freeflow::test {

inline constexpr uint32_t kKiB = 1024;
inline constexpr uint32_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGbit = 1'000'000'000;

struct LoadShape {
  uint32_t tenant = 1;
  Opcode opcode = Opcode::kWrite;
  uint32_t bytes = 64 * kKiB;
  uint32_t qps = 1;
  uint32_t depth = 64;
  QpType type = QpType::kRc;
  uint32_t node = 0;
  std::optional<uint32_t> receiver_node;  // by default the same
  bool posts_receives = true;
};

class Load {
 public:
  Load(Cluster& cluster, uint32_t number, const LoadShape& given)
      : shape(given),
        sender(cluster, shape.node, 2 * number + 1, TenantId{shape.tenant}),
        receiver(cluster, shape.receiver_node.value_or(shape.node), 2 * number + 2, sender.tenant),
        completed(shape.qps) {
    sender.capacity.sends = shape.depth;
    receiver.capacity.receives = 2 * shape.depth;
    for (uint32_t i = 0; i < shape.qps; ++i) {
      qps.push_back(sender.CreateQp(cq_, shape.type));
      peers_.push_back(receiver.CreateQp(peer_cq_, shape.type));
      sender.Connect(qps[i], receiver.address, peers_[i].qpn);
      receiver.Connect(peers_[i], sender.address, qps[i].qpn);
      while (shape.posts_receives && PostReceive(i)) {
      }
    }
  }

  void Grant(const ContainerGrant& grant) const {
    sender.node().shard().Grant(sender.container, grant);
  }
  void GrantTenant(const Terms& terms) const {
    sender.node().shard().Grant(sender.tenant, {.terms = terms});
  }

  // Answers each completion with another request, unless it is paused.
  void Pump() {
    while (const auto received = peer_cq_.Poll()) PostReceive(received->request_id);
    while (const auto done = cq_.Poll()) {
      completed[done->request_id] += done->status == 0;
      failed += done->status != 0;
      if (running_) PostSend(done->request_id);
    }
    if (std::exchange(running_, !paused) || paused) return;
    for (uint32_t i = 0; i < shape.qps; ++i) {
      while (PostSend(i)) {
      }
    }
  }

  bool PostSend(uint64_t qp) {
    const abi::SendWqe entry{.opcode = shape.opcode,
                             .flags = send_flag::kSignalled,
                             .count = 1,
                             .request_id = qp,
                             .remote_address = target_.address,
                             .rkey = target_.key};
    const abi::Sge data = source_.Entry(0, shape.bytes);
    if (shape.type != QpType::kUd && !IsAtomic(shape.opcode))
      return sender.PostSend(qps[qp], entry, {data});
    if (IsAtomic(shape.opcode)) return PostWith(qp, entry, abi::AtomicOperands{1, 0}, data);
    abi::SendWqe datagram = entry;
    datagram.rkey = {};
    return PostWith(
        qp, datagram,
        abi::DatagramOperands{{.destination = receiver.address, .is_global = 1, .port = abi::kPort},
                              peers_[qp].qpn},
        data);
  }

  uint64_t messages() const {
    uint64_t sum = 0;
    for (const uint64_t count : completed) sum += count;
    return sum;
  }

  const LoadShape shape;
  Program sender;
  Program receiver;
  std::vector<Program::Qp> qps;
  std::vector<uint64_t> completed;  // by QP, in the last measurement
  uint64_t failed = 0;
  double bits_per_second = 0;  // in the last measurement
  bool paused = false;

 private:
  template <typename Operands>
  bool PostWith(uint64_t qp, const abi::SendWqe& entry, Operands operands, abi::Sge data) {
    const struct {
      Operands operands;
      abi::Sge data;
    } payload{operands, data};
    return sender.PostSend(qps[qp], entry, std::as_bytes(std::span(&payload, 1)));
  }

  bool PostReceive(uint64_t qp) {
    return receiver.PostReceive(peers_[qp], qp, {target_.Entry(0, target_.memory.size)});
  }

  Program::Region source_ = sender.Register(shape.bytes);
  Program::Region target_ = receiver.Register(shape.bytes + 64);
  Program::Cq cq_ = sender.CreateCq(shape.qps * shape.depth);
  Program::Cq peer_cq_ = receiver.CreateCq(2 * shape.qps * shape.depth);
  std::vector<Program::Qp> peers_;
  bool running_ = false;
};

// A cluster under load.
class Bench {
 public:
  explicit Bench(const Cluster::MakeNic& make_nic = soft::MakeNic, uint32_t nodes = 1,
                 const NamedPolicy& policy = Policies().front())
      : cluster(nodes, 1, make_nic, {}, policy) {}

  Load& Add(const LoadShape& shape) { return loads_.emplace_back(cluster, loads_.size(), shape); }
  void LimitLink(uint64_t bits) { cluster.node(0).shard().SetLinkLimit({bits}); }

  bool RunUntil(const std::function<bool()>& condition, Duration timeout) {
    return cluster.RunUntil(
        [&] {
          for (Load& load : loads_) load.Pump();
          return condition();
        },
        timeout);
  }
  void RunFor(Duration duration) {
    RunUntil([] { return false; }, duration);
  }

  // By completions, after a time in which bursts are spent.
  void Measure(Duration duration, Duration settling = std::chrono::milliseconds(20)) {
    RunFor(settling);
    for (Load& load : loads_) std::ranges::fill(load.completed, 0);
    RunFor(duration);
    for (Load& load : loads_) {
      load.bits_per_second = 8.0 * load.shape.bytes * static_cast<double>(load.messages()) /
                             std::chrono::duration<double>(duration).count();
    }
  }

  Cluster cluster;

 private:
  std::deque<Load> loads_;
};

inline double PartOf(const Load& load, uint64_t bits_per_second) {
  return load.bits_per_second / static_cast<double>(bits_per_second);
}

}  // namespace freeflow::test
