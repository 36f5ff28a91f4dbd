// Makes and takes connections to other routers, up to the point where each has shown the token and
// said who it is.
#pragma once

#include <list>

#include "ffr/loop/event_loop.h"
#include "ffr/peers/frames.h"
#include "ffr/peers/tls_stream.h"

namespace freeflow::router {

struct PeerConnection {
  std::unique_ptr<EventLoop::Watch> watch;
  std::optional<TlsStream> stream;
  bool dialled = false;
  // Until it is greeted, `node` is the address at the other end. The dialling side chooses
  // `purpose` and `generation`.
  Hello hello;
  Time since{};
};

class Greeter {
 public:
  struct Handlers {
    // Nothing has been read past the Hello. The handler gives the watch a handler of its own.
    std::function<void(PeerConnection)> on_greeted;
    std::function<void(NodeId, const std::string& problem)> on_failed;
  };

  Greeter(EventLoop& loop, Handlers handlers) : loop_(loop), handlers_(std::move(handlers)) {}

  Result<> Listen(const Hello& self, const ffo::Token& token);
  // Ends the greetings that are under way, since they have told the old ones.
  void SetPorts(const HostPorts& ports) {
    self_.ports = ports;
    connections_.clear();
  }
  void StopListening() { listener_.reset(); }
  // It may be called again and again: TCP waits a second to repeat a lost SYN, and a new one is
  // sooner. It does nothing while that router is answering an earlier call.
  void Dial(NodeId node, Purpose purpose, uint64_t generation);
  // Call it now and then.
  void DropSlowOnes(Time now);

 private:
  using Place = std::list<PeerConnection>::iterator;

  void Accept();
  void Adopt(os::UniqueFd socket, const Hello& known, bool dialled);
  void Pump(Place place);
  Result<> Check(const PeerConnection& connection, const std::optional<Frame>& frame) const;
  void Fail(Place place, const std::string& problem);

  EventLoop& loop_;
  Handlers handlers_;
  Hello self_;
  std::unique_ptr<TlsContext> tls_;
  std::unique_ptr<EventLoop::Watch> listener_;
  std::list<PeerConnection> connections_;
};

}  // namespace freeflow::router
