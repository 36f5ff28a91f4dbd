// Joins a tenant's bridges on all hosts into one network, through the kernel's VXLAN. Changing a
// link takes milliseconds, so a thread of its own does it.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "ffr/loop/event_loop.h"
#include "ffr/net/netlink.h"

namespace freeflow::router {

class Overlay {
 public:
  using Nodes = std::set<NodeId>;
  using Done = std::function<void(const Result<>&)>;

  Overlay(EventLoop& loop, NodeId self);
  // Removes its devices.
  ~Overlay();
  Overlay(const Overlay&) = delete;
  Overlay& operator=(const Overlay&) = delete;

  // The cluster's hosts. Frames from anywhere else are dropped.
  void SetMembers(Nodes members);
  // `network` is the namespace of the tenant's bridge. `done` is called from the event loop.
  void Join(TenantId tenant, int network, uint32_t vni, Nodes nodes, Done done);
  // The hosts that have the tenant's containers. These two pass over a tenant that has not joined.
  void SetNodes(TenantId tenant, Nodes nodes);
  void Leave(TenantId tenant);

  // What is left of the host's for a container's packets.
  uint32_t mtu() const { return mtu_; }

 private:
  struct Tunnel {
    std::shared_ptr<os::UniqueFd> network;
    uint32_t vni = 0;
    std::optional<net::Netlink> inside;  // while the device exists
    bool learns = false;
    Nodes flooded;
  };

  void Post(std::function<void()> job);
  void Work();
  void Report();
  // On the thread.
  Result<> Update(Tunnel& tunnel, Nodes nodes);
  Result<> Create(Tunnel& tunnel);
  Result<> AdmitOnlyMembers();

  NodeId self_;
  uint32_t mtu_;
  // These three are the thread's.
  std::map<TenantId, Tunnel> tunnels_;
  Nodes members_;
  bool has_filter_ = false;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> jobs_;  // an empty one is the last
  std::vector<std::function<void()>> reports_;
  std::unique_ptr<EventLoop::Watch> bell_;
  std::thread thread_;
};

}  // namespace freeflow::router
