#include "ffr/peers/peer_links.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "ffo/node_address.h"

namespace freeflow::router {
namespace {

constexpr Duration kTick = std::chrono::milliseconds(100);
// A peer in trouble is dialled at every tick at first, and then once a second.
constexpr Duration kEagerFor = std::chrono::seconds(10);
constexpr Duration kSlowDialInterval = std::chrono::seconds(1);
constexpr int kRecordsPerPump = 16;
constexpr int kMaxStrangersLogged = 100;

// Of two connections between the same two routers, both sides keep the higher.
std::pair<uint64_t, NodeId> RankOf(const PeerConnection& connection, NodeId self) {
  return {connection.hello.generation, connection.dialled ? self : connection.hello.node};
}

}  // namespace

PeerLinks::PeerLinks(EventLoop& loop, Handlers handlers)
    : handlers_(std::move(handlers)),
      greeter_(loop, {std::bind_front(&PeerLinks::OnGreeted, this),
                      std::bind_front(&PeerLinks::OnFailed, this)}),
      ticker_(loop, [this] { Tick(); }) {}

os::MaybeFailure PeerLinks::Listen(NodeId self, const nic::Address& port, soft::NetworkNic* soft,
                                   const ffo::Token& token) {
  if (!ticker_.works()) return os::Failure{"cannot make a timer; see `ulimit -n`"};
  self_ = self;
  soft_ = soft;
  ticker_.Start(kTick);
  std::random_device random;
  return greeter_.Listen({.node = self,
                          .run = std::uniform_int_distribution<uint64_t>()(random),
                          .port = port,
                          .soft = soft != nullptr},
                         token);
}

void PeerLinks::SetHosts(const std::vector<NodeId>& hosts) {
  if (self_ == NodeId{}) return;
  for (auto& [node, peer] : peers_) peer.wanted = false;
  for (const NodeId node : hosts) {
    if (node != self_) peers_[node].wanted = true;
  }
  ticker_.Start(kTick);
}

bool PeerLinks::IsLinked(const Peer& peer) const {
  return peer.slots[0].link && (soft_ == nullptr || peer.slots[1].link);
}

void PeerLinks::Tick() {
  const Time now = Now();
  greeter_.DropSlowOnes(now);
  std::erase_if(peers_, [](const auto& entry) {
    const Peer& peer = entry.second;
    return !peer.wanted && !peer.slots[0].link && !peer.slots[1].link;
  });
  for (auto& [node, peer] : peers_) {
    Tend(node, Purpose::kControl, peer.slot(Purpose::kControl), now);
    if (soft_ != nullptr) Tend(node, Purpose::kData, peer.slot(Purpose::kData), now);
  }
}

void PeerLinks::Tend(NodeId node, Purpose purpose, Slot& slot, Time now) {
  if (slot.link && !slot.link->stalls.IsStalled(slot.link->connection.watch->fd(), now)) {
    slot.in_trouble_since = kNever;
    return;
  }
  slot.in_trouble_since = std::min(slot.in_trouble_since, now);
  if (now - slot.in_trouble_since > kEagerFor && now - slot.dialled_at < kSlowDialInterval) return;
  slot.dialled_at = now;
  greeter_.Dial(node, purpose, ++slot.generation);
}

void PeerLinks::OnGreeted(PeerConnection connection) {
  const Hello hello = connection.hello;
  const NodeId node = hello.node;
  const bool for_data = hello.purpose == Purpose::kData;
  if ((peers_.size() >= ffo::kMaxHosts && !peers_.contains(node)) || (for_data && soft_ == nullptr))
    return;
  Peer& peer = peers_[node];
  Slot& slot = peer.slot(hello.purpose);
  slot.generation = std::max(slot.generation, hello.generation);
  if (slot.link) {
    const PeerConnection& older = slot.link->connection;
    if (older.hello.run == hello.run && RankOf(connection, self_) < RankOf(older, self_)) return;
    slot.link.reset();
    if (!for_data) handlers_.on_contact(node, false);
  }
  slot.link = std::make_unique<Link>(std::move(connection));
  Link& link = *slot.link;
  link.connection.watch->SetHandler([this, node, &link] { Pump(node, link); });
  if (for_data) {
    link.connection.stream.reset();
    link.data.emplace(*soft_, hello.port, *link.connection.watch, link.stalls, data_moved_);
  } else {
    peer.port = hello.port;
    handlers_.on_contact(node, true);
  }
  if (IsLinked(peer) && !std::exchange(peer.problem, {}).empty())
    spdlog::info("linked to the router at {}", ffo::FormatNode(node));
}

void PeerLinks::OnFailed(NodeId node, const std::string& problem) {
  const auto peer = peers_.find(node);
  const bool news =
      peer == peers_.end()
          ? ++strangers_logged_ <= kMaxStrangersLogged
          : !IsLinked(peer->second) && std::exchange(peer->second.problem, problem) != problem;
  if (news) spdlog::warn("no link to {}: {}", ffo::FormatNode(node), problem);
}

void PeerLinks::Pump(NodeId node, Link& link) {
  if (link.data) {
    if (const os::MaybeFailure failure = link.data->OnReady()) Settle(node, link, failure);
    return;
  }
  Settle(
      node, link,
      link.connection.stream->Pump(
          kRecordsPerPump, [&](std::string_view bytes) -> os::MaybeFailure {
            const std::optional<Frame> frame = Decode(bytes);
            if (!frame || std::holds_alternative<Hello>(*frame))
              return os::Failure{"it broke the protocol; run one version of FreeFlow on all hosts"};
            handlers_.on_frame(node, *frame);
            return std::nullopt;
          }));
}

void PeerLinks::Settle(NodeId node, Link& link, const os::MaybeFailure& failure) {
  if (!failure) {
    link.connection.watch->WatchForRoom(link.connection.stream->wants_to_write());
    return;
  }
  const Purpose purpose = link.connection.hello.purpose;
  peers_.at(node).slot(purpose).link.reset();
  OnFailed(node, failure->message);
  if (purpose == Purpose::kControl) handlers_.on_contact(node, false);
}

PeerLinks::Link* PeerLinks::ControlLinkTo(NodeId node) {
  const auto found = peers_.find(node);
  return found == peers_.end() ? nullptr : found->second.slot(Purpose::kControl).link.get();
}

bool PeerLinks::Send(NodeId node, const Frame& frame) {
  Link* link = ControlLinkTo(node);
  if (link == nullptr) return false;
  link->connection.stream->Write(Encode(frame));
  link->stalls.OnWrite();
  if (std::ranges::count(unflushed_, node) == 0) unflushed_.push_back(node);
  return true;
}

void PeerLinks::FlushAll() {
  for (const NodeId node : std::exchange(unflushed_, {})) {
    Link* link = ControlLinkTo(node);
    if (link != nullptr) Settle(node, *link, link->connection.stream->Flush());
  }
}

std::optional<nic::Address> PeerLinks::PortOf(NodeId node) const {
  const auto found = peers_.find(node);
  return found == peers_.end() ? std::nullopt : found->second.port;
}

std::map<NodeId, std::string> PeerLinks::Problems() const {
  std::map<NodeId, std::string> problems;
  for (const auto& [node, peer] : peers_) problems[node] = peer.problem;
  return problems;
}

}  // namespace freeflow::router
