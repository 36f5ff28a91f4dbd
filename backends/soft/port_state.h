// All that one soft NIC owns. Private to backends/soft.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "backends/soft/fabric.h"
#include "backends/soft/slot_table.h"
#include "backends/soft/transfer.h"
#include "backends/soft/work_queue.h"
#include "core/nic.h"

namespace freeflow::soft {

struct Region {
  PhysicalPd pd{};
  uint32_t access = 0;
  uint64_t address = 0;
  std::span<std::byte> memory;
};

struct Control {
  nic::Ticket ticket;
  nic::ControlRequest request;
};

struct QueuePair {
  explicit QueuePair(const nic::CreateQp& creation)
      : tag(creation.tag),
        pd(creation.pd),
        sends(creation.send_segments),
        receives(creation.receive_segments) {}

  nic::QpTag tag;
  PhysicalPd pd;
  PhysicalQpn qpn{};
  QpState state = QpState::kReset;
  nic::QpSettings settings;
  std::optional<uint32_t> peer_port;
  bool runnable = false;

  // As requester. A send that finishes at once never enters `sends`.
  WorkQueue<nic::SendRequest> sends;
  uint32_t sent_bytes = 0;  // of the first send
  uint8_t retries = 0;
  uint8_t rnr_retries = 0;
  Answer waiting_after = Answer::kDone;
  Time retry_at = kNever;
  std::shared_ptr<Parcel> parcel;
  bool parcel_away = false;
  std::optional<Control> held_control;       // until the parcel returns
  std::vector<std::shared_ptr<void>> loans;  // HeldResults that wait for the parcel

  // As responder.
  WorkQueue<nic::ReceiveRequest> receives;
  uint32_t received_bytes = 0;  // into the first receive
  bool starved = false;         // the peer is waiting for a receive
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
  SlotTable<Region, 24, 8> regions;
  SlotTable<std::unique_ptr<QueuePair>, 20, 4> qps;

  std::vector<PhysicalQpn> runnable;
  std::set<std::pair<Time, PhysicalQpn>> timers;
  std::vector<QueuePair*> lenders;  // those with a parcel away
  std::vector<Control> controls;
  std::vector<HeldResult> held_results;

  // For the listener, at the end of the next poll, in this order.
  std::vector<nic::Completion> completions;
  std::vector<std::pair<nic::QpTag, AsyncEvent>> failures;
  std::vector<std::pair<nic::Ticket, nic::ControlResult>> results;

  QueuePair* FindQp(PhysicalQpn qpn) {
    const std::unique_ptr<QueuePair>* qp = qps.Find(Raw(qpn));
    return qp == nullptr ? nullptr : qp->get();
  }

  // The bytes that a key gives a QP access to, or null.
  std::byte* Resolve(const QueuePair& qp, PhysicalKey key, uint64_t address, uint32_t length,
                     uint32_t rights) {
    const Region* region = regions.Find(Raw(key));
    if (region == nullptr || region->pd != qp.pd || (region->access & rights) != rights) {
      return nullptr;
    }
    const uint64_t offset = address - region->address;
    const size_t size = region->memory.size();
    return offset <= size && length <= size - offset ? region->memory.data() + offset : nullptr;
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
