// Carries packets between a supervisor on one host and a `freeflow adopt` that this starts for it
// on another. The two keep few enough under way that no socket fills.
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "ffr/loop/event_loop.h"
#include "ffr/loop/janitor.h"
#include "ffr/peers/peer_links.h"

namespace freeflow::router {

class Tunnels {
 public:
  Tunnels(EventLoop& loop, PeerLinks& links, Janitor& janitor, bool accepts)
      : loop_(loop), links_(links), janitor_(janitor), accepts_(accepts) {}

  // `near` is the supervisor's connection. Any failure shows as its end.
  void Open(NodeId to, std::unique_ptr<EventLoop::Watch> near);
  void OnFrame(NodeId from, const TunnelPart& part);
  void OnContactLost(NodeId node);

 private:
  using Key = std::tuple<NodeId, uint64_t, bool>;  // the last is true if it was opened here

  void Adopt(const Key& key, std::unique_ptr<EventLoop::Watch> watch);
  void StartAdopter(const Key& key);
  void OnPacket(Key key);
  void Close(const Key& key);

  EventLoop& loop_;
  PeerLinks& links_;
  Janitor& janitor_;
  bool accepts_;
  std::map<Key, std::unique_ptr<EventLoop::Watch>> tunnels_;
  uint64_t last_id_ = 0;
};

}  // namespace freeflow::router
