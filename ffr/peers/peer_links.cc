#include "ffr/peers/peer_links.h"

#include <netinet/tcp.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <random>
#include <set>
#include <utility>

#include "ffr/peers/node_address.h"

namespace freeflow::router {
namespace {

constexpr timespec kTick{.tv_nsec = 250'000'000};
constexpr int kTicksToSayHello = 40;
// Of those that have not said who they are. A new one pushes out the oldest.
constexpr size_t kMaxStrangers = 256;
constexpr int kMaxStrangersLogged = 100;

os::UniqueFd NewSocket() {
  return os::UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

// A silent peer is given up after about ten seconds.
void Tune(int socket) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 3);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 10'000);
}

}  // namespace

os::MaybeFailure PeerLinks::Listen(NodeId self, const nic::Address& port,
                                   const std::filesystem::path& token_file) {
  os::Result<std::unique_ptr<TlsContext>> tls = TlsContext::FromTokenFile(token_file);
  if (!tls) return tls.failure();
  tls_ = std::move(*tls);
  std::random_device random;
  self_ = {.node = self, .run = std::uniform_int_distribution<uint64_t>()(random), .port = port};
  os::UniqueFd listener = NewSocket();
  SetOption(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  const sockaddr_in address = SocketAddressOf(self);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return os::Failure{os::SystemFailure("cannot listen on " + FormatNode(self)).message +
                       "; --advertise needs an address of this host and a free port"};
  }
  socket_ = loop_.Add(std::move(listener), [this] { Accept(); });
  timer_ = loop_.Add(os::UniqueFd(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
                     [this] { Tick(); });
  const itimerspec ticks{kTick, {.tv_nsec = 1}};
  if (!socket_ || !timer_ || timerfd_settime(timer_->fd(), 0, &ticks, nullptr) != 0)
    return os::SystemFailure("cannot watch for other routers");
  return std::nullopt;
}

void PeerLinks::Dial(NodeId node) {
  // So that every host can be given the same list.
  if (node != self_.node) peers_[node].dial = true;
}

void PeerLinks::Send(NodeId node, const Frame& frame) {
  const auto found = linked_.find(node);
  if (found == linked_.end()) return;
  found->second->stream->Write(Encode(frame));
  has_output_ = true;
}

// Also to those whose Hello is still to come: ours is queued already.
void PeerLinks::Broadcast(const Frame& frame) {
  if (connections_.empty()) return;
  const std::string bytes = Encode(frame);
  for (Connection& connection : connections_) connection.stream->Write(bytes);
  has_output_ = true;
}

void PeerLinks::Accept() {
  os::UniqueFd socket = loop_.Accept(socket_->fd());
  sockaddr_in address{};
  socklen_t size = sizeof address;
  if (!socket || getpeername(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0)
    return;
  const auto is_stranger = [](const Connection& connection) {
    return !connection.dialled && !connection.run;
  };
  if (std::cmp_greater_equal(std::ranges::count_if(connections_, is_stranger), kMaxStrangers)) {
    connections_.erase(std::ranges::find_if(connections_, is_stranger));
  }
  Adopt(std::move(socket), NodeAt(address), false);
}

void PeerLinks::Tick() {
  uint64_t ticks = 0;
  if (read(timer_->fd(), &ticks, sizeof ticks) < 0) return;
  std::set<NodeId> dialling;
  for (auto next = connections_.begin(); next != connections_.end();) {
    Connection& connection = *next++;
    if (connection.run) continue;
    if (connection.dialled) dialling.insert(connection.remote);
    if (++connection.ticks > kTicksToSayHello)
      Settle(connection, os::Failure{"it does not answer"});
  }
  for (const auto& [node, peer] : peers_) {
    if (peer.dial && !linked_.contains(node) && !dialling.contains(node)) Connect(node);
  }
}

void PeerLinks::Connect(NodeId node) {
  os::UniqueFd socket = NewSocket();
  const sockaddr_in address = SocketAddressOf(node);
  if (socket.get() >= 0 &&
      (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
       errno == EINPROGRESS)) {
    Adopt(std::move(socket), node, true);
  } else {
    peers_[node].problem = std::generic_category().message(errno);
  }
}

void PeerLinks::Adopt(os::UniqueFd socket, NodeId remote, bool dialled) {
  Tune(socket.get());
  Connection& connection =
      connections_.emplace_back(Connection{.remote = remote, .dialled = dialled});
  connection.stream.emplace(*tls_, socket.get(), dialled);
  Hello hello = self_;
  hello.claims = listener_.OwnClaims();
  connection.stream->Write(Encode(hello));
  connection.watch = loop_.Add(std::move(socket), [this, &connection] { Pump(connection); });
  Settle(connection,
         connection.watch ? os::MaybeFailure() : os::SystemFailure("cannot watch a socket"));
}

void PeerLinks::Pump(Connection& connection) {
  Settle(connection, connection.stream->Pump(
                         [&](std::string_view bytes) { return OnFrame(connection, bytes); }));
}

os::MaybeFailure PeerLinks::OnFrame(Connection& connection, std::string_view bytes) {
  const std::optional<Frame> frame = Decode(bytes);
  if (!frame || std::holds_alternative<Hello>(*frame) == connection.run.has_value())
    return os::Failure{"it broke the protocol; run one version of FreeFlow on all hosts"};
  if (const auto* hello = std::get_if<Hello>(&*frame)) return OnHello(connection, *hello);
  if (const auto* claim = std::get_if<Claim>(&*frame)) {
    listener_.OnClaim(connection.remote, *claim);
  } else {
    listener_.OnMessage(connection.remote, std::get<peer::Message>(*frame));
  }
  return std::nullopt;
}

os::MaybeFailure PeerLinks::OnHello(Connection& connection, const Hello& hello) {
  if (hello.version != kPeerProtocolVersion)
    return os::Failure{
        "it speaks another version of the protocol; run one version of FreeFlow on all hosts"};
  if (hello.node == self_.node || (connection.dialled && hello.node != connection.remote)) {
    return os::Failure{"it advertises " + FormatNode(hello.node) +
                       "; name each host by its own --advertise"};
  }
  if (hello.port.gid.IsIpv4() != self_.port.gid.IsIpv4() ||
      (hello.port.lid == 0) != (self_.port.lid == 0)) {
    return os::Failure{
        "its NIC is on another kind of network; use IPv4, IPv6 or InfiniBand on all hosts"};
  }
  if (peers_.size() >= kMaxPeers && !peers_.contains(hello.node))
    return os::Failure{"this router has as many peers as it may"};
  if (const auto older = linked_.find(hello.node); older != linked_.end()) {
    // When both have dialled, both keep the connection that the lower node made.
    const Connection& other = *older->second;
    if (other.run == hello.run && other.dialled != connection.dialled &&
        other.dialled == (self_.node < hello.node)) {
      connection.remote = hello.node;
      return os::Failure{};
    }
    Settle(*older->second, os::Failure{"it has connected again"});
  }
  connection.remote = hello.node;
  connection.run = hello.run;
  linked_[hello.node] = &connection;
  peers_[hello.node].port = hello.port;
  peers_[hello.node].problem.clear();
  spdlog::info("linked to the router at {}", FormatNode(hello.node));
  listener_.OnLinked(hello);
  return std::nullopt;
}

void PeerLinks::Settle(Connection& connection, const os::MaybeFailure& failure) {
  if (!failure) {
    connection.watch->WatchForRoom(connection.stream->wants_to_write());
    return;
  }
  const NodeId node = connection.remote;
  const bool was_linked = connection.run.has_value();
  connections_.remove_if([&](const Connection& other) { return &other == &connection; });
  if (was_linked) linked_.erase(node);
  if (linked_.contains(node)) return;
  const auto peer = peers_.find(node);
  const bool news = peer == peers_.end()
                        ? ++strangers_logged_ <= kMaxStrangersLogged
                        : std::exchange(peer->second.problem, failure->message) != failure->message;
  if (news) spdlog::warn("no link to {}: {}", FormatNode(node), failure->message);
  if (was_linked) listener_.OnUnlinked(node);
}

void PeerLinks::FlushAll() {
  has_output_ = false;
  for (auto next = connections_.begin(); next != connections_.end();) {
    Connection& connection = *next++;
    Settle(connection, connection.stream->Flush());
  }
}

}  // namespace freeflow::router
