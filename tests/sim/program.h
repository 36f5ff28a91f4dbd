// A program in a simulated container: it makes control requests and works the rings as the library
// does, with plain memory in place of shared files.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/abi/ring_writer.h"
#include "sim/node/program_memory.h"
#include "tests/sim/cluster.h"

namespace freeflow::test {

using sim::NewMemory;

class Program {
 public:
  // Runs the cluster, or this program's node, until the condition holds.
  using Await = std::function<bool(const std::function<bool()>&)>;

  struct Region {
    RegionHandle handle{};
    VirtualKey key{};
    uint64_t address = 0;
    SharedMemory memory;

    std::span<std::byte> Bytes(size_t offset, size_t length) const {
      return {memory.data + offset, length};
    }
    abi::Sge Entry(size_t offset, size_t length) const {
      return {address + offset, static_cast<uint32_t>(length), key};
    }
  };
  struct Cq {
    CqHandle handle{};
    SharedMemory memory;
    abi::CompletionRingReader ring;

    abi::CqHeader& header() const { return *reinterpret_cast<abi::CqHeader*>(memory.data); }
    std::optional<abi::WorkCompletion> Poll();
  };
  struct Qp {
    QpHandle handle{};
    VirtualQpn qpn{};
    QpType type{};
    SharedMemory memory;
    abi::WorkRingWriter<abi::SendWqe> sends;
    abi::WorkRingWriter<abi::ReceiveWqe> receives;

    abi::QpHeader& header() const { return *reinterpret_cast<abi::QpHeader*>(memory.data); }
  };

  static constexpr PdHandle kPd{1};
  static constexpr abi::QpCapacity kCapacity{16, 16, 3, 3, 64};

  // Adds the container too. `number` is unique in the cluster, and gives the address 10.0.0.number.
  Program(Cluster& cluster, uint32_t node, uint32_t number, TenantId tenant = TenantId{1});

  abi::Reply Call(const abi::Request& request, const SharedMemory& memory = {});
  Region Register(size_t size, uint32_t access = access_flag::kAll, PdHandle pd = kPd);
  Cq CreateCq(uint32_t entries = 256, ChannelHandle channel = abi::kAsyncChannel);
  Qp CreateQp(const Cq& cq, QpType type = QpType::kRc, SrqHandle srq = abi::kNoSrq);
  int SetState(const Qp& qp, QpState state);
  // From Reset to ReadyToSend. The second returns the first refusal.
  void Connect(const Qp& qp, const Gid& peer, VirtualQpn peer_qpn);
  abi::Reply TryToConnect(const Qp& qp, const Gid& peer, VirtualQpn peer_qpn);
  QpState StateOf(const Qp& qp) { return Call(abi::QueryQp{qp.handle}).attributes.state; }

  // Each is false if the ring is full.
  bool PostSend(Qp& qp, abi::SendWqe entry, std::span<const std::byte> payload);
  bool PostSend(Qp& qp, abi::SendWqe entry, const std::vector<abi::Sge>& list);
  bool PostReceive(Qp& qp, uint64_t id, const std::vector<abi::Sge>& list);
  void RingDoorbell();

  // The next completion. A failure if none comes.
  abi::WorkCompletion AwaitCompletion(Cq& cq) const;
  Node& node() const { return *node_; }
  ContainerReport Report() const { return node_->shard().Report(container); }
  abi::DoorbellPage& page() const { return *reinterpret_cast<abi::DoorbellPage*>(page_.data); }

  ContainerId container;
  ContextId context;
  const TenantId tenant;
  const Gid address;
  Await await;
  abi::QpCapacity capacity = kCapacity;  // of the QPs that it creates
  // What Connect() sets.
  abi::QpAttributes attributes{.access = access_flag::kAll,
                               .port = abi::kPort,
                               .path_mtu = 3,
                               .timeout = 14,
                               .retry_count = 7,
                               .rnr_retry = kEndlessRnrRetry,
                               .min_rnr_timer = 1,
                               .max_outgoing_reads = 4,
                               .max_incoming_reads = 4};

 private:
  friend class SimulatedMigration;

  Cluster& cluster_;
  Node* node_;
  SharedMemory page_ = NewMemory(sizeof(abi::DoorbellPage));
  uint32_t last_handle_ = 1;
  // What it brings to another node.
  std::vector<std::weak_ptr<void>> memories_;
  std::map<RegionHandle, std::pair<uint32_t, SharedMemory>> regions_;  // with their access
  bool rests_ = false;
};

}  // namespace freeflow::test
