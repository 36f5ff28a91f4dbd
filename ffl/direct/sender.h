// Carries out a QP's sends in its peer's memory, in the place of the router.
//
// It takes only a request that is sure to succeed at once, and only while the router has none of
// the QP's. Any other goes to the router's ring, so errors, waits for a receive, windows and memory
// outside the arena all behave as they do on the routed path.
#pragma once

#include <infiniband/verbs.h>

#include "ffl/direct/completions.h"
#include "ffl/direct/peer.h"
#include "ffl/direct/regions.h"

namespace freeflow::ffl::direct {

// What a sender needs of its context.
class Surroundings {
 public:
  // Null if it cannot be had just now.
  virtual std::shared_ptr<Peer> FindPeer(uint64_t name, QpHandle qp) = 0;
  // Makes sure that the router is on its way to the QP's published sends.
  virtual void AlertRouter(const abi::QpHeader& header, QpHandle qp) = 0;

 protected:
  ~Surroundings() = default;
};

// The caller holds the QP's send lock.
class Sender {
 public:
  struct Setting {
    Surroundings& context;
    const Regions& regions;
    Completions& cq;
    abi::WorkRingWriter<abi::SendWqe>& ring;
    abi::QpHeader& header;
    QpHandle handle;
    VirtualQpn qpn;
    PdHandle pd;
    uint32_t longest_message;
    abi::QpCapacity capacity;
    bool signal_all;
  };

  explicit Sender(const Setting& setting) : of_(setting) {}

  // The entry is the QP's next, and has not been published. If this is false, the caller does that.
  bool Send(abi::SendWqe& entry);
  // The short way, for WRITEs with one SGE. Returns the rest of the list, from the first request
  // that it leaves to Send().
  ibv_send_wr* WritePlain(ibv_send_wr* requests);
  // Whether the caller has to raise an event for the send CQ, once it has unlocked.
  bool owes_event() const { return owes_event_; }
  bool TakeEvent() { return std::exchange(owes_event_, false); }

  void SetPeer(VirtualQpn qpn) { peer_qpn_ = qpn; }
  // Lets go of the peer's memory: in any case, or if the router no longer names that peer.
  void Unlink() { peer_.Close(); }
  void UnlinkIfStale() {
    if (peer_.ticket() != of_.header.route.ticket) Unlink();
  }

 private:
  bool Gather(abi::SendWqe& entry, nic::SendRequest& request, engine::Buffer* buffers) const;
  bool TryPlain(const ibv_send_wr& work);
  void Complete(const nic::SendRequest& request, uint64_t request_id, bool is_signalled);
  bool Link();
  bool AwaitRouter();
  bool TakeOverFromRouter();
  PeerQp::Outcome Retry(const nic::SendRequest& request, const engine::Buffer* buffers);

  Setting of_;
  VirtualQpn peer_qpn_{};
  bool owes_event_ = false;
  bool is_in_doubt_ = false;  // the next request, which TryPlain() has begun
  uint32_t settled_end_ = 0;  // the router is done with the ring's entries before this
  // Waiting for the router drains the queue, so it is done less often if it has not paid.
  uint32_t posts_until_wait_ = 0;
  uint32_t posts_between_waits_ = 0;
  uint64_t carried_at_wait_ = 0;
  PeerQp peer_;
};

}  // namespace freeflow::ffl::direct
