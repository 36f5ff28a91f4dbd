// All that one soft NIC owns. Private to backends/soft.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "backends/emulated/keys.h"
#include "backends/emulated/slot_table.h"
#include "backends/emulated/work_queue.h"
#include "backends/soft/fabric.h"
#include "backends/soft/transfer.h"
#include "backends/soft/wire.h"
#include "core/nic/nic.h"

namespace freeflow::soft {

struct Control {
  nic::Ticket ticket;
  nic::ControlRequest request;
};

struct SharedQueue {
  explicit SharedQueue(const nic::CreateSrq& creation)
      : pd(creation.pd), sges(creation.sges), receives(creation.sges) {}

  PhysicalPd pd;
  uint32_t sges;
  emulated::WorkQueue<nic::ReceiveRequest> receives;
  std::set<PhysicalQpn> starved;  // the QPs whose peer is waiting for a receive
};

// One slice on its way to or from relayed memory (relayed.h).
struct StagedSlice {
  std::unique_ptr<RelayedCopy> copy;
  uint32_t request_id;
  Slice slice;
  bool answered = false;  // of a requester: the peer has done its part
};

inline bool IsInFlight(const std::unique_ptr<StagedSlice>& staged) {
  return staged && staged->copy->in_flight();
}

struct QueuePair {
  QueuePair(const nic::CreateQp& creation, SharedQueue* shared)
      : tag(creation.tag),
        type(creation.type),
        pd(creation.pd),
        sends(creation.send_sges),
        srq(shared),
        receives(shared == nullptr ? creation.receive_sges : shared->sges) {}

  nic::QpTag tag;
  QpType type;
  PhysicalPd pd;
  PhysicalQpn qpn{};
  QpState state = QpState::kReset;
  nic::QpSettings settings;
  std::optional<uint32_t> peer_port;
  bool runnable = false;
  engine::CacheBypass bypass;

  // As requester. A send that finishes at once never enters `sends`.
  emulated::WorkQueue<nic::SendRequest> sends;
  uint32_t sent_bytes = 0;  // of the first send
  uint8_t retries = 0;
  uint8_t rnr_retries = 0;
  Answer waiting_after = Answer::kDone;
  Time retry_at = kNever;
  std::shared_ptr<Parcel> parcel;
  bool parcel_away = false;
  std::unique_ptr<StagedSlice> staged_send;  // of the first send
  std::optional<Control> held_control;       // while the QP is lent
  std::vector<std::shared_ptr<void>> loans;  // HeldResults that wait for the parcel

  // As responder. A message moves a shared receive into `receives` before it begins.
  SharedQueue* srq;
  emulated::WorkQueue<nic::ReceiveRequest> receives;
  uint32_t received_bytes = 0;  // into the first receive
  bool starved = false;         // the peer is waiting for a receive
  std::unique_ptr<StagedSlice> staged_response;

  WireEnd remote;  // if the peer is on another host

  // Another shard, or the library, may be touching the memory of its requests.
  bool IsLent() const {
    return parcel_away || IsInFlight(staged_send) || IsInFlight(staged_response);
  }
};

// A deregistration that is done once no QP holds `loan`.
struct HeldResult {
  nic::Ticket ticket;
  std::weak_ptr<void> loan;
};

struct PortState {
  Fabric& fabric;
  uint32_t port;
  nic::Capabilities capabilities;
  nic::Listener* listener = nullptr;
  Time now{};

  uint32_t last_pd = 0;
  std::vector<PhysicalPd> free_pds;
  emulated::Keys keys;
  emulated::SlotTable<std::unique_ptr<SharedQueue>, 20, 4> srqs;
  emulated::SlotTable<std::unique_ptr<QueuePair>, 20, 4> qps;

  std::vector<PhysicalQpn> runnable;
  std::set<std::pair<Time, PhysicalQpn>> timers;
  std::vector<QueuePair*> lenders;       // those with a parcel away
  std::vector<PhysicalQpn> relayed_qps;  // those whose library has answered
  std::vector<Control> controls;
  std::vector<HeldResult> held_results;

  std::map<nic::Address, Wire> wires;
  std::vector<Wire*> active_wires;
  Time next_silence_check = kNever;

  // For the listener, at the end of the next poll, in this order.
  std::vector<nic::Completion> completions;
  std::vector<std::pair<nic::QpTag, AsyncEvent>> failures;
  std::vector<std::pair<nic::Ticket, nic::ControlResult>> results;

  bool has_network() const { return capabilities.address != Fabric::AddressOf(port); }
  std::optional<uint32_t> PortAt(const nic::Address& address) const {
    if (address == capabilities.address) return port;
    return fabric.PortAt(address);
  }

  QueuePair* FindQp(PhysicalQpn qpn) {
    const std::unique_ptr<QueuePair>* qp = qps.Find(Raw(qpn));
    return qp == nullptr ? nullptr : qp->get();
  }

  SharedQueue* FindSrq(PhysicalSrq number) {
    const std::unique_ptr<SharedQueue>* srq = srqs.Find(Raw(number));
    return srq == nullptr ? nullptr : srq->get();
  }

  void MakeRunnable(QueuePair& qp) {
    if (!std::exchange(qp.runnable, true)) runnable.push_back(qp.qpn);
  }

  // What the QP holds is flushed when it next runs.
  void Fail(QueuePair& qp) {
    qp.state = QpState::kError;
    MakeRunnable(qp);
  }
};

}  // namespace freeflow::soft
