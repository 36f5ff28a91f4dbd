#include "ffr/peers/greeter.h"

#include <algorithm>

#include "ffo/base/names/node_address.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/peers/tcp.h"

namespace freeflow::router {
namespace {

constexpr Duration kTimeToSayHello = std::chrono::seconds(10);
constexpr Duration kTimeToAnswer = std::chrono::milliseconds(900);
// Each way. A new one pushes out the oldest.
constexpr ptrdiff_t kMaxUngreeted = 2 * ffo::kMaxHosts;

}  // namespace

Result<> Greeter::Listen(const Hello& self, const ffo::Token& token) {
  Result<std::unique_ptr<TlsContext>> tls = TlsContext::FromToken(token);
  if (!tls) return tls.error();
  tls_ = std::move(*tls);
  self_ = self;
  Result<os::UniqueFd> listener = ListenAt(self.node);
  if (!listener) return listener.error();
  listener_ = loop_.Add(std::move(*listener), [this] { Accept(); });
  return listener_ ? Result<>() : os::SystemFailure("cannot watch for other routers");
}

void Greeter::Dial(NodeId node, Purpose purpose, uint64_t generation) {
  for (auto next = connections_.begin(); next != connections_.end();) {
    const Place earlier = next++;
    if (!earlier->dialled || earlier->hello.node != node || earlier->hello.purpose != purpose)
      continue;
    const bool young = Now() - earlier->since < kTimeToAnswer;
    if (IsEstablished(earlier->watch->fd())) {
      if (young) return;
    } else if (!young) {
      Fail(earlier, "it does not answer");
    }
  }
  Result<os::UniqueFd> socket = ConnectTo(node);
  if (socket) {
    Adopt(std::move(*socket), {.node = node, .purpose = purpose, .generation = generation}, true);
  } else {
    handlers_.on_failed(node, socket.error().message);
  }
}

void Greeter::Accept() {
  os::UniqueFd socket = loop_.Accept(listener_->fd());
  sockaddr_in address{};
  socklen_t size = sizeof address;
  if (socket.get() >= 0 &&
      getpeername(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0)
    Adopt(std::move(socket), {.node = ffo::NodeAt(address)}, false);
}

void Greeter::Adopt(os::UniqueFd socket, const Hello& known, bool dialled) {
  if (std::ranges::count(connections_, dialled, &PeerConnection::dialled) >= kMaxUngreeted)
    connections_.erase(std::ranges::find(connections_, dialled, &PeerConnection::dialled));
  TuneForRouters(socket.get());
  const Place place =
      connections_.insert(connections_.end(), {.dialled = dialled, .hello = known, .since = Now()});
  Hello own = self_;
  own.purpose = known.purpose;
  own.generation = known.generation;
  place->stream.emplace(*tls_, socket.get(), dialled).Write(Encode(own));
  place->watch = loop_.Add(std::move(socket), [this, place] { Pump(place); });
  if (place->watch) {
    place->watch->WatchForRoom(dialled);
  } else {
    Fail(place, "the router can watch no more sockets");
  }
}

void Greeter::Pump(Place place) {
  std::optional<Hello> hello;
  const Result<> pumped = place->stream->Pump([&](std::string_view bytes) -> Result<> {
    const std::optional<Frame> frame = Decode(bytes);
    RETURN_IF_ERROR(Check(*place, hello ? std::nullopt : frame));
    hello = std::get<Hello>(*frame);
    return {};
  });
  if (!pumped) {
    Fail(place, pumped.error().message);
    return;
  }
  place->watch->WatchForRoom(place->stream->wants_to_write());
  if (!hello) return;
  if (place->dialled) {
    hello->purpose = place->hello.purpose;
    hello->generation = place->hello.generation;
  } else {
    hello->purpose = hello->purpose.AsPeerSeesIt();
  }
  PeerConnection greeted = std::move(*place);
  connections_.erase(place);
  greeted.hello = *hello;
  handlers_.on_greeted(std::move(greeted));
}

Result<> Greeter::Check(const PeerConnection& connection, const std::optional<Frame>& frame) const {
  const Hello* hello = frame ? std::get_if<Hello>(&*frame) : nullptr;
  if (hello != nullptr && hello->version != kPeerProtocolVersion)
    return Failure{"it speaks another version of the protocol, " + std::to_string(hello->version) +
                   ", where this router speaks " + std::to_string(self_.version) +
                   "; run one version of FreeFlow on all hosts"};
  if (hello == nullptr || hello->ports.CountShards() == 0 ||
      hello->ports.CountShards() > ffo::kMaxShards ||
      hello->ports.rails > (hello->soft ? 1 : kMaxRails) || ffo::ShardOf(hello->node) != 0)
    return Failure{"it broke the protocol; run one version of FreeFlow on all hosts"};
  if (hello->node == self_.node || (connection.dialled && hello->node != connection.hello.node))
    return Failure{"it advertises " + ffo::FormatNode(hello->node) +
                   "; give each host its own --advertise"};
  if (hello->soft != self_.soft || !hello->ports.AreOnNetworksLike(self_.ports))
    return Failure{
        "its NIC is on another kind of network; use soft, IPv4, IPv6 or InfiniBand on all hosts"};
  return {};
}

void Greeter::DropSlowOnes(Time now) {
  while (!connections_.empty() && now - connections_.front().since > kTimeToSayHello)
    Fail(connections_.begin(), "it does not answer");
}

void Greeter::Fail(Place place, const std::string& problem) {
  const NodeId node = place->hello.node;
  connections_.erase(place);
  handlers_.on_failed(node, problem);
}

}  // namespace freeflow::router
