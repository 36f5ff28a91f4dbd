// One authenticated connection to each other router, made again whenever it breaks.
#pragma once

#include <list>
#include <map>
#include <memory>

#include "ffr/event_loop.h"
#include "ffr/peers/frames.h"
#include "ffr/peers/tls_stream.h"

namespace freeflow::router {

class PeerLinks {
 public:
  static constexpr size_t kMaxPeers = 512;

  // It is called from the event loop and from Flush().
  class Listener {
   public:
    virtual std::vector<Claim> OwnClaims() const = 0;
    virtual void OnLinked(const Hello& hello) = 0;
    virtual void OnUnlinked(NodeId node) = 0;
    virtual void OnClaim(NodeId node, const Claim& claim) = 0;
    virtual void OnMessage(NodeId node, const peer::Message& message) = 0;

   protected:
    ~Listener() = default;
  };

  struct Peer {
    bool dial = false;
    nic::Address port;
    std::string problem = "not reached yet";  // empty while it is linked
  };

  PeerLinks(EventLoop& loop, Listener& listener) : loop_(loop), listener_(listener) {}

  // Without this, the host is alone.
  os::MaybeFailure Listen(NodeId self, const nic::Address& port,
                          const std::filesystem::path& token_file);
  // Keeps trying to reach that router. It is enough that one of two dials the other.
  void Dial(NodeId node);

  // These only queue. With no link, the frame is lost.
  void Send(NodeId node, const Frame& frame);
  void Broadcast(const Frame& frame);
  void Flush() {
    if (has_output_) FlushAll();
  }
  bool has_output() const { return has_output_; }

  const std::map<NodeId, Peer>& peers() const { return peers_; }

 private:
  struct Connection {
    std::unique_ptr<EventLoop::Watch> watch;
    std::optional<TlsStream> stream;
    NodeId remote{};  // its source address, until it has said who it is
    bool dialled = false;
    std::optional<uint64_t> run;  // of the other router, once it is linked
    int ticks = 0;
  };

  void Accept();
  void Tick();
  void Connect(NodeId node);
  void Adopt(os::UniqueFd socket, NodeId remote, bool dialled);
  void Pump(Connection& connection);
  os::MaybeFailure OnFrame(Connection& connection, std::string_view bytes);
  os::MaybeFailure OnHello(Connection& connection, const Hello& hello);
  void Settle(Connection& connection, const os::MaybeFailure& failure);
  void FlushAll();

  EventLoop& loop_;
  Listener& listener_;
  Hello self_;
  std::unique_ptr<TlsContext> tls_;
  std::unique_ptr<EventLoop::Watch> socket_;
  std::unique_ptr<EventLoop::Watch> timer_;
  std::list<Connection> connections_;
  std::map<NodeId, Peer> peers_;
  std::map<NodeId, Connection*> linked_;
  bool has_output_ = false;
  int64_t strangers_logged_ = 0;
};

}  // namespace freeflow::router
