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
#include "backends/sim/fabric/express.h"
#include "backends/sim/reorder_buffer.h"
#include "backends/sim/sim_nic.h"
#include "backends/sim/throttle.h"

namespace freeflow::roce {

inline constexpr uint32_t kMaxSges = 32;
inline constexpr uint8_t kMaxFetches = 16;

// A READ takes a PSN for each packet of its response. A bind or a local invalidation takes none.
struct Send : nic::SendRequest {
  uint64_t first_psn;
  uint64_t end_psn;
};

// PSNs whose packets, or whose responses, have to be sent again.
struct Repair {
  uint64_t psn;
  uint64_t end_psn;
  Packet::Cause cause;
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
  std::vector<Repair> repairs;
  std::unique_ptr<ReorderBuffer> early_responses;
};

// What a responder owes for one request.
struct Response {
  nic::SendRequest request;
  uint64_t psn;                       // of its next packet
  uint32_t offset;                    // the same
  uint64_t value = 0;                 // of an atomic
  Status refusal = Status::kSuccess;  // after which the QP fails
  bool is_one_packet = false;
};

struct Responder {
  emulated::WorkQueue<nic::ReceiveRequest> receives;
  uint64_t expected_psn = 0;
  bool skipping = false;  // it has missed the expected packet, and has said so if it is RC
  bool refusing = false;
  bool owes_ack = false;  // which goes with the packet's echo
  Status receive_failure = Status::kSuccess;
  std::vector<Response> responses;
  std::vector<Response> atomics;  // the latest, for requests that come again
  std::unique_ptr<ReorderBuffer> early_requests;
};

struct SharedQueue {
  PhysicalPd pd;
  emulated::WorkQueue<nic::ReceiveRequest> receives;
};

struct Uplink;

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
  Picos round_trip{};
  std::unique_ptr<Throttle> throttle;
  std::unique_ptr<Express> express;  // for its echoes, if they go first
  Uplink* uplink = nullptr;
  uint64_t routes_version = 0;  // of that
  bool in_line = false;         // at a port
  bool responded_last = false;
  Picos paced_until = kNoTime;

  bool IsReliable() const { return creation.type == QpType::kRc; }
  bool IsConnected() const {
    return state == QpState::kReadyToReceive || state == QpState::kReadyToSend;
  }
};

// What waits for one port.
struct Uplink {
  struct Line {
    PacketQueue plain;  // datagrams and TCP, which take turns with all the QPs together
    std::deque<PhysicalQpn> qps;
  };

  Port* port;
  PacketQueue control;
  Lanes busy_lanes = 0;
  bool sent_plain_last = false;
  LaneTurns turns;
  std::array<Line, kDataLanes> lines;
};

struct NicState {
  using Paced = std::pair<Picos, PhysicalQpn>;

  NicState(Network& network, Node host, NicHooks hooks);

  Picos now() const { return network.clock.now(); }
  QueuePair* FindQp(PhysicalQpn qpn) {
    const std::unique_ptr<QueuePair>* found = qps.Find(Raw(qpn));
    return found == nullptr ? nullptr : found->get();
  }
  uint32_t ControlBytes(uint32_t extra) const {
    return std::max(settings.framing.ack_bytes + extra, settings.framing.least_bytes);
  }
  void Complete(const nic::Completion& completion) {
    completions.push_back(completion);
    hooks.wake();
  }

  Network& network;
  const Settings& settings;
  const Node host;
  const NicHooks hooks;
  const bool echoes_packets =
      settings.acks_each_packet || settings.scheme->feedback == congestion::Feedback::kAcks;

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
