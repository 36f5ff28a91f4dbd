// The connection over which a router hands its containers to the next on the same host.
//
// Each of the old router's shards makes one migration, and that router is the arbiter of all
// together. A packet is two bytes, its kind and the shard, and its body is a memfd that comes with
// it. A kind below kContainers is that of a migration::Message.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ffr/loop/event_loop.h"

namespace freeflow::router {

class HandoverLink {
 public:
  enum Kind : uint8_t {
    kContainers = 100,  // a JSON list of specs, and the router's lock as a second descriptor
    // The rest are about all shards.
    kReady,
    kCommit,  // when the containers stopped, in nanoseconds of the monotonic clock
    kDone,    // the new router takes commands
    kClosed,  // never sent
  };

  struct Packet {
    uint8_t kind;
    uint8_t shard = 0;
    std::string body;
    os::UniqueFd descriptor;
  };

  HandoverLink(std::unique_ptr<EventLoop::Watch> watch, std::function<void(Packet)> on_packet);
  // A failure shows as kClosed, at both ends.
  void Send(uint8_t kind, const std::string& body = {}, uint8_t shard = 0,
            int descriptor = -1) const;
  void Close() { watch_.reset(); }
  // Blocks until there is a packet or the end.
  void AwaitPacket() const;

 private:
  std::unique_ptr<EventLoop::Watch> watch_;
};

}  // namespace freeflow::router
