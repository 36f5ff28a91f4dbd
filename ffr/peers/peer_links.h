// The links to each other router, made again whenever they break or stall: one for control, and one
// for a soft NIC's data.
#pragma once

#include <map>
#include <memory>

#include "ffr/peers/data_stream.h"
#include "ffr/peers/greeter.h"
#include "ffr/ticker.h"

namespace freeflow::router {

class PeerLinks {
 public:
  // They are called from the event loop and from Flush(), and are about the control link.
  struct Handlers {
    std::function<void(NodeId, bool linked)> on_contact;
    std::function<void(NodeId, const Frame&)> on_frame;
  };

  PeerLinks(EventLoop& loop, Handlers handlers);

  // Without this, the host is alone. `soft` is null for a NIC that has a network of its own.
  os::MaybeFailure Listen(NodeId self, const nic::Address& port, soft::NetworkNic* soft,
                          const ffo::Token& token);
  // Keeps trying to reach these. Any router that has the token may reach this one.
  void SetHosts(const std::vector<NodeId>& hosts);
  // The NIC is about to go, or another router to take this one's address.
  void Close() {
    peers_.clear();
    greeter_.StopListening();
  }

  // It only queues. False, and the frame is lost, if there is no link.
  bool Send(NodeId node, const Frame& frame);
  void Flush() {
    if (has_output()) FlushAll();
  }
  bool has_output() const { return !unflushed_.empty(); }
  // Whether data has moved since the last call.
  bool TakeDataActivity() { return std::exchange(data_moved_, false); }

  // None until it has been heard from.
  std::optional<nic::Address> PortOf(NodeId node) const;
  // For each peer, why it is not linked. Empty if it is.
  std::map<NodeId, std::string> Problems() const;

 private:
  struct Link {
    PeerConnection connection;
    StallWatch stalls;
    std::optional<DataStream> data;
  };
  struct Slot {
    std::unique_ptr<Link> link;
    uint64_t generation = 0;  // the highest that either side has used
    Time in_trouble_since = kNever;
    Time dialled_at{};
  };
  struct Peer {
    Slot& slot(Purpose purpose) { return slots.at(Raw(purpose)); }

    std::array<Slot, 2> slots;
    bool wanted = false;
    std::optional<nic::Address> port;
    std::string problem = "not reached yet";
  };

  bool IsLinked(const Peer& peer) const;
  // Null if there is none.
  Link* ControlLinkTo(NodeId node);
  void Tick();
  void Tend(NodeId node, Purpose purpose, Slot& slot, Time now);
  void OnGreeted(PeerConnection connection);
  void OnFailed(NodeId node, const std::string& problem);
  void Pump(NodeId node, Link& link);
  void Settle(NodeId node, Link& link, const os::MaybeFailure& failure);
  void FlushAll();

  Handlers handlers_;
  NodeId self_{};
  soft::NetworkNic* soft_ = nullptr;
  Greeter greeter_;
  Ticker ticker_;
  bool data_moved_ = false;
  std::map<NodeId, Peer> peers_;
  std::vector<NodeId> unflushed_;
  int64_t strangers_logged_ = 0;
};

}  // namespace freeflow::router
