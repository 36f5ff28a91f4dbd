// The links to each other router, made again whenever they break or stall: one for control, and
// with soft NICs one for the data of each pair of shards.
#pragma once

#include <map>
#include <memory>

#include "ffr/loop/ticker.h"
#include "ffr/peers/data_stream.h"
#include "ffr/peers/greeter.h"

namespace freeflow::router {

class PeerLinks {
 public:
  // They are called from the event loop and from Flush(), and are about the control link.
  struct Handlers {
    std::function<void(NodeId, bool linked)> on_contact;
    std::function<void(NodeId, const Frame&)> on_frame;
  };

  // A shard's end of its streams.
  struct SoftPort {
    soft::NetworkNic* soft = nullptr;
    EventLoop* loop = nullptr;  // serves its streams
    bool* data_moved = nullptr;
  };

  PeerLinks(EventLoop& loop, Handlers handlers);

  // Without this, the host is alone. `soft_ports` are by shard, and none for NICs that have a
  // network of their own. Data is encrypted unless both hosts allow plaintext.
  Result<> Listen(NodeId self, const HostPorts& ports, std::vector<SoftPort> soft_ports,
                  const ffo::Token& token, bool allows_plaintext = false);
  // The other routers learn of them from the Hello of a new link.
  void SetPorts(const HostPorts& ports);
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

  // None until it has been heard from.
  const HostPorts& PortsOf(NodeId node) const;
  // Of this router and those that it has a control link to.
  NodeId FindLowestLinked() const;
  // For each peer, why it is not linked. Empty if it is.
  std::map<NodeId, std::string> Problems() const;

 private:
  struct RouterLink {
    PeerConnection connection;
    StallWatch stalls;
    std::optional<DataStream> data;
    bool has_ended = false;
  };
  struct Slot {
    std::unique_ptr<RouterLink> link;
    uint64_t generation = 0;  // the highest that either side has used
    Time in_trouble_since = kNever;
    Time dialled_at{};
  };
  struct Peer {
    std::map<Purpose, Slot> slots;
    bool wanted = false;
    HostPorts ports;
    std::string problem = "not reached yet";
  };

  // Adds the slots that the peer's shards need, and drops any others.
  void FitSlots(Peer& peer) const;
  static bool IsLinked(const Peer& peer);
  // Null if there is none.
  RouterLink* Find(NodeId node, Purpose purpose = {});
  void Tick();
  void Tend(NodeId node, Purpose purpose, Slot& slot, Time now);
  void OnGreeted(PeerConnection connection);
  bool StartStream(NodeId node, RouterLink& link);
  void OnFailed(NodeId node, const std::string& problem);
  void Pump(NodeId node, RouterLink& link);
  void Settle(NodeId node, RouterLink& link, const Result<>& health);
  void FlushAll();

  EventLoop& loop_;
  Handlers handlers_;
  NodeId self_{};
  std::vector<SoftPort> soft_ports_;
  bool allows_plaintext_ = false;
  Greeter greeter_;
  Ticker ticker_;
  std::map<NodeId, Peer> peers_;
  std::vector<NodeId> unflushed_;
  int64_t strangers_logged_ = 0;
};

}  // namespace freeflow::router
