// Carries the core's datagrams between ports, over one UD QP of the router's own. One that is
// longer than the MTU goes in fragments. One for this very port never reaches the device.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "backends/verbs/config.h"
#include "backends/verbs/cq_pool.h"
#include "backends/verbs/datagram_routes.h"
#include "core/nic/looped_datagrams.h"

namespace freeflow::verbs {

// Set in the ids of its work requests.
inline constexpr uint64_t kDatagramBit = uint64_t{1} << 63;

class DatagramPort {
 public:
  DatagramPort(const Config& config, Workers& workers, PeerJobs& peer_jobs)
      : config_(config), workers_(workers), peer_jobs_(peer_jobs) {}

  // Fills in the datagram fields of `address`. Returns an errno value, or 0.
  int Open(ibv_context* context, CqPool& cqs, nic::Address& address);

  void Post(const nic::Address& to, std::span<const std::byte> datagram, Time now);
  bool HasRoom() const { return backlog_.size() < kAmpleBacklog; }
  void OnCompletion(const ibv_wc& completion, nic::Listener& listener);
  // After a round of completions. Returns when it has to be called again.
  Time Poll(nic::Listener& listener, Time now) {
    return looped_.empty() && backlog_.empty() && parked_.empty() ? kNever : Resume(listener, now);
  }
  // It has gone down or come up, or has another address, GID slot or P_Key slot.
  void OnPortChanged();

  // For those who need some object that no container can use.
  ibv_mr* region() const { return region_.get(); }
  ibv_qp* CreateIdleQp() const { return CreateQp(1, 1); }

 private:
  static constexpr uint32_t kReceives = 1024;
  static constexpr uint32_t kSends = 256;
  static constexpr size_t kAmpleBacklog = 64;
  static constexpr size_t kMaxBacklog = 4096;
  static constexpr size_t kMaxPeers = 4096;

  // The datagram that is coming from one port.
  struct Arrival {
    uint32_t serial = 0;
    uint8_t fragments = 0;
    std::vector<std::byte> partial;
  };

  struct Waiting {
    nic::Address to;
    std::vector<std::byte> datagram;
  };

  ibv_qp* CreateQp(uint32_t sends, uint32_t receives) const;
  int BringUp(uint16_t pkey_index) const;
  void Start();
  void Restart();
  std::byte* Slot(uint32_t index) { return &buffers_[size_t{index} * slot_bytes_]; }
  void PostReceive(uint32_t slot);
  void Receive(const ibv_wc& completion, const std::byte* slot, nic::Listener& listener);
  // False if it has to wait for room.
  bool TrySend(const nic::Address& to, std::span<const std::byte> datagram,
               const DatagramRoutes::Handle& handle);
  void Unpark(Time now);
  Time Resume(nic::Listener& listener, Time now);

  const Config& config_;
  Workers& workers_;
  PeerJobs& peer_jobs_;
  const nic::Address& address_ = config_.capabilities.address;
  uint32_t slot_bytes_ = 0;
  std::vector<std::byte> buffers_;
  ibv_cq* cq_ = nullptr;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> region_;
  std::map<std::pair<Gid, uint16_t>, Arrival> arrivals_;
  std::optional<DatagramRoutes> routes_;
  std::array<DatagramRoutes::Handle, kSends> handles_in_use_;
  Owned<ibv_qp> qp_;
  bool running_ = false;
  uint16_t pkey_index_ = 0;  // that the QP has
  uint32_t epoch_ = 0;       // tells requests from before a restart
  uint32_t sends_posted_ = 0;
  uint32_t sends_done_ = 0;
  uint32_t serial_ = 0;
  std::deque<Waiting> backlog_;
  // By peer, those whose route has been long in coming. They hold up no others.
  std::map<nic::Address, std::vector<Waiting>> parked_;
  size_t parked_count_ = 0;
  nic::LoopedDatagrams looped_;
};

}  // namespace freeflow::verbs
