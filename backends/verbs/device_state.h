// All that one verbs NIC owns. Private to backends/verbs. Only the shard's thread uses it, but for
// what says otherwise.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <mutex>
#include <unordered_map>

#include "backends/verbs/borrowers.h"
#include "backends/verbs/config.h"
#include "backends/verbs/cq_pool.h"
#include "backends/verbs/datagram_port.h"
#include "backends/verbs/peer_jobs.h"
#include "backends/verbs/qp_quarantine.h"
#include "backends/verbs/workers.h"

namespace freeflow::verbs {

// Above the core's id, in a work request's.
inline constexpr uint64_t kReceiveBit = uint64_t{1} << 32;
inline constexpr uint64_t kBindBit = uint64_t{1} << 33;
inline constexpr uint64_t kMarkerBit = uint64_t{1} << 34;  // the send that ends a flush
inline constexpr uint64_t kMisalignedBit = uint64_t{1} << 35;

struct ProtectionDomain {
  Owned<ibv_pd> pd;
  CqPool* cqs = nullptr;     // of its device context
  Lender* lender = nullptr;  // if that is a borrower's
};

struct SharedQueue {
  Owned<ibv_srq> srq;
  CqPool::Reservation room;
};

struct QueuePair {
  // A device flushes in its own time, and a provider forgets the completions of a QP that is reset
  // or destroyed. So a QP first goes to Error, and waits for the last of them.
  enum class Stage : uint8_t { kRunning, kStopping, kDraining, kStopped };

  std::shared_ptr<Lender::Queues> lent;
  Owned<ibv_qp> qp;
  nic::QpTag tag{};
  Stage stage = Stage::kRunning;
  uint32_t receives_out = 0;
  QpState state = QpState::kReset;  // as last asked for
  uint32_t rate_kbps = 0;
  bool was_connected = false;
  CqPool::Reservation room;  // none if it is lent
  SharedQueue* srq = nullptr;
  PhysicalKey binding{};  // of the bind that is under way

  // While it stops.
  bool hides_flushes = false;
  bool marker_out = false;
  bool last_receive_reached = false;
  Time drain_deadline{};
  std::vector<nic::Completion> unposted;  // these follow the device's completions
  std::function<void()> on_stopped;
};

// QP numbers have 24 bits, and devices hand out neighbouring ones.
class QpTable {
 public:
  QueuePair* Find(uint32_t qpn) const {
    const std::unique_ptr<Page>& page = pages_[qpn / kPageSize % kPageSize];
    return page ? (*page)[qpn % kPageSize].get() : nullptr;
  }
  std::unique_ptr<QueuePair>& operator[](uint32_t qpn) {
    std::unique_ptr<Page>& page = pages_[qpn / kPageSize % kPageSize];
    if (!page) page = std::make_unique<Page>();
    return (*page)[qpn % kPageSize];
  }

 private:
  static constexpr uint32_t kPageSize = 4096;
  using Page = std::array<std::unique_ptr<QueuePair>, kPageSize>;

  std::array<std::unique_ptr<Page>, kPageSize> pages_;
};

// Members go in the reverse of this order, each after those that use it.
struct DeviceState {
  static constexpr uint32_t kBatch = 64;

  Config config;
  Owned<ibv_context> context;
  Owned<ibv_comp_channel> channel;
  CqPool cqs{config.create_cq, channel.get(), config.max_cq_entries};
  std::unique_ptr<DatagramPort> datagrams;
  QpQuarantine quarantine{config.retired_qpns, [this] { return datagrams->CreateIdleQp(); }};
  std::optional<Borrowers> borrowers;  // if it lends queues
  std::unordered_map<PhysicalPd, ProtectionDomain> pds;
  std::unordered_map<PhysicalKey, Owned<ibv_mr>> regions;
  std::unordered_map<PhysicalSrq, SharedQueue> srqs;
  QpTable qps;
  std::unordered_map<PhysicalKey, Owned<ibv_mw>> windows;  // by stem
  uint32_t last_number = 0;                                // of a PD or SRQ

  // For the workers: destructions that the device has refused, because another object holds on.
  std::mutex leftovers_mutex;
  std::list<std::function<int()>> leftovers;

  nic::Listener* listener = nullptr;
  Time now{};
  std::vector<QueuePair*> draining;
  bool has_failed = false;
  bool has_lent = false;  // until then, a poll leaves out the borrowers
  uint64_t port_events = 0;

  // For the listener, at the next poll.
  std::vector<nic::Completion> completions;
  std::vector<std::pair<uint32_t, AsyncEvent>> failures;  // by QP number
  bool port_up = true;
  bool reported_port_up = true;

  // Where a batch is built, or polled.
  std::array<ibv_send_wr, kBatch> sends{};
  std::array<ibv_sge, kBatch> inline_entries{};
  std::array<ibv_recv_wr, kBatch> receives{};
  std::array<ibv_wc, kBatch> polled{};

  PeerJobs peer_jobs{workers};
  Workers workers;

  CqPool::Reservation Reserve(const ProtectionDomain& domain, uint32_t entries) {
    if (domain.cqs != &cqs && domain.cqs->all().empty()) borrowers->pools.push_back(domain.cqs);
    return domain.cqs->Reserve(entries);
  }
};

}  // namespace freeflow::verbs
