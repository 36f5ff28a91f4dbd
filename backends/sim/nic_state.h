// All that one simulated NIC owns. The files beside this one are functions over it.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <queue>
#include <set>
#include <vector>

#include "backends/emulated/keys.h"
#include "backends/emulated/slot_table.h"
#include "backends/emulated/work_queue.h"
#include "backends/sim/congestion.h"
#include "backends/sim/sim_nic.h"

namespace freeflow::roce {

inline constexpr uint32_t kMaxSges = 32;
inline constexpr uint8_t kMaxFetches = 16;

// A READ takes a PSN for each packet of its response. A bind or a local invalidation takes none.
struct Send : nic::SendRequest {
  uint64_t first_psn;
  uint64_t end_psn;
};

struct Requester {
  emulated::WorkQueue<Send> sends;
  uint64_t posted_psn = 0;
  uint64_t done_psn = 0;   // all before it are acknowledged or, if they fetch, have come
  uint64_t acked_psn = 0;  // beyond that, if a READ's response is late
  uint64_t asked_psn = 0;  // answers are due up to here
  uint64_t fresh_psn = 0;  // the first that was never sent
  uint64_t next_psn = 0;
  uint32_t next = 0;     // its place in `sends`
  uint32_t fetches = 0;  // before that place
  // The send at `next` ends so, once those before it are done.
  Status failure = Status::kSuccess;
  bool refetching = false;  // a gap in a response has been acted on
  uint8_t retries = 0;
  uint8_t rnr_retries = 0;
  Picos resume_at{};
  Picos deadline = kNoTime;
};

// What a responder owes for one request.
struct Response {
  nic::SendRequest request;
  uint64_t psn;                       // of its next packet
  uint32_t offset;                    // the same
  uint64_t value = 0;                 // of an atomic
  Status refusal = Status::kSuccess;  // after which the QP fails
};

struct Responder {
  emulated::WorkQueue<nic::ReceiveRequest> receives;
  uint64_t expected_psn = 0;
  bool skipping = false;  // it has missed the expected packet, and has said so if it is RC
  bool refusing = false;
  Status receive_failure = Status::kSuccess;
  std::vector<Response> responses;
  std::vector<Response> atomics;  // the latest, for requests that come again
};

struct SharedQueue {
  PhysicalPd pd;
  emulated::WorkQueue<nic::ReceiveRequest> receives;
};

struct QueuePair {
  nic::CreateQp creation;
  PhysicalQpn qpn{};
  SharedQueue* srq = nullptr;
  QpState state = QpState::kReset;
  nic::QpSettings settings;
  Requester requester{emulated::WorkQueue<Send>(creation.send_sges)};
  Responder responder{
      emulated::WorkQueue<nic::ReceiveRequest>(srq == nullptr ? creation.receive_sges : kMaxSges)};

  // From ReadyToReceive on.
  PacketHeader header;  // of each packet that it sends
  std::unique_ptr<CongestionControl> congestion;
  bool in_line = false;  // at a port
  bool responded_last = false;
  Picos paced_until = kNoTime;

  bool IsReliable() const { return creation.type == QpType::kRc; }
  bool IsConnected() const {
    return state == QpState::kReadyToReceive || state == QpState::kReadyToSend;
  }
};

// What waits for one port.
struct Uplink {
  Port* port;
  PacketQueue control;
  PacketQueue datagrams;
  std::array<std::deque<PhysicalQpn>, kDataLanes> lines;
  LaneTurns turns;
  bool sent_datagram_last = false;
};

struct NicState {
  using Paced = std::pair<Picos, PhysicalQpn>;

  NicState(Network& network, Node host, NicHooks hooks);

  Picos now() const { return network.clock.now(); }
  QueuePair* FindQp(PhysicalQpn qpn) {
    const std::unique_ptr<QueuePair>* found = qps.Find(Raw(qpn));
    return found == nullptr ? nullptr : found->get();
  }
  void Complete(const nic::Completion& completion) {
    completions.push_back(completion);
    hooks.wake();
  }

  Network& network;
  const Settings& settings;
  const Node host;
  const NicHooks hooks;

  emulated::Keys keys;
  emulated::SlotTable<std::unique_ptr<SharedQueue>, 20, 4> srqs;
  emulated::SlotTable<std::unique_ptr<QueuePair>, 20, 12> qps;
  uint32_t last_pd = 0;

  std::vector<Uplink> uplinks;
  uint32_t waiting_datagrams = 0;
  // An entry counts only while its time is its QP's `paced_until`.
  std::priority_queue<Paced, std::vector<Paced>, std::greater<>> paced;
  Alarm pacer;
  std::set<PhysicalQpn> requesters;  // in ReadyToSend
  Alarm timeout;                     // at or before the first of their deadlines

  // For the next poll.
  std::vector<nic::Completion> completions;
  std::vector<std::pair<nic::QpTag, AsyncEvent>> failures;
  PacketQueue datagrams;
};

}  // namespace freeflow::roce
