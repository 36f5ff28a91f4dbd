#include "ffr/peers/peer_links.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "ffo/base/names/node_address.h"

namespace freeflow::router {
namespace {

constexpr Duration kTick = std::chrono::milliseconds(100);
// A peer in trouble is dialled at every tick at first, and then once a second.
constexpr Duration kEagerFor = std::chrono::seconds(10);
constexpr Duration kSlowDialInterval = std::chrono::seconds(1);
constexpr int kMaxStrangersLogged = 100;

// Of two connections between the same two routers, both sides keep the higher.
std::pair<uint64_t, NodeId> RankOf(const PeerConnection& connection, NodeId self) {
  return {connection.hello.generation, connection.dialled ? self : connection.hello.node};
}

}  // namespace

PeerLinks::PeerLinks(EventLoop& loop, Handlers handlers)
    : loop_(loop),
      handlers_(std::move(handlers)),
      greeter_(loop, {std::bind_front(&PeerLinks::OnGreeted, this),
                      std::bind_front(&PeerLinks::OnFailed, this)}),
      ticker_(loop, [this] { Tick(); }) {}

Result<> PeerLinks::Listen(NodeId self, const HostPorts& ports, std::vector<SoftPort> soft_ports,
                           const ffo::Token& token, bool allows_plaintext) {
  if (!ticker_.works()) return Failure{"cannot make a timer; see `ulimit -n`"};
  self_ = self;
  soft_ports_ = std::move(soft_ports);
  allows_plaintext_ = allows_plaintext;
  ticker_.Start(kTick);
  std::random_device random;
  const bool soft = !soft_ports_.empty();
  const Hello hello{.version = kPeerProtocolVersion,
                    .node = self,
                    .run = std::uniform_int_distribution<uint64_t>()(random),
                    .ports = ports,
                    .soft = soft,
                    .allows_plaintext = allows_plaintext};
  return greeter_.Listen(hello, token);
}

void PeerLinks::SetPorts(const HostPorts& ports) {
  if (self_ == NodeId{}) return;
  greeter_.SetPorts(ports);
  for (const auto& [node, peer] : peers_) {
    if (RouterLink* link = Find(node))
      Settle(node, *link, Failure{"this host's NIC has a new address"});
  }
}

void PeerLinks::SetHosts(const std::vector<NodeId>& hosts) {
  if (self_ == NodeId{}) return;
  for (auto& [node, peer] : peers_) peer.wanted = false;
  for (const NodeId node : hosts) {
    if (node == self_) continue;
    peers_[node].wanted = true;
    FitSlots(peers_[node]);
  }
  ticker_.Start(kTick);
}

void PeerLinks::FitSlots(Peer& peer) const {
  const size_t theirs = std::max<size_t>(peer.ports.CountShards(), 1);
  std::erase_if(peer.slots, [&](const auto& slot) { return slot.first.peer_shard >= theirs; });
  peer.slots.try_emplace({});
  for (uint32_t own = 0; own < soft_ports_.size(); ++own) {
    for (uint32_t other = 0; other < theirs; ++other) peer.slots.try_emplace({true, own, other});
  }
}

bool PeerLinks::IsLinked(const Peer& peer) {
  return std::ranges::all_of(peer.slots, [](const auto& slot) { return !!slot.second.link; });
}

void PeerLinks::Tick() {
  const Time now = Now();
  greeter_.DropSlowOnes(now);
  std::erase_if(peers_, [](const auto& entry) {
    const Peer& peer = entry.second;
    return !peer.wanted &&
           std::ranges::none_of(peer.slots, [](const auto& slot) { return !!slot.second.link; });
  });
  for (auto& [node, peer] : peers_) {
    for (auto& [purpose, slot] : peer.slots) Tend(node, purpose, slot, now);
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
  const bool for_data = hello.purpose.for_data;
  if (peers_.size() >= ffo::kMaxHosts && !peers_.contains(node)) return;
  Peer& peer = peers_[node];
  const bool has_new_shards =
      std::exchange(peer.ports, hello.ports).CountShards() != hello.ports.CountShards();
  FitSlots(peer);
  if (has_new_shards) ticker_.Start(kTick);
  if (!peer.slots.contains(hello.purpose)) return;
  Slot& slot = peer.slots.at(hello.purpose);
  slot.generation = std::max(slot.generation, hello.generation);
  if (slot.link) {
    const PeerConnection& older = slot.link->connection;
    if (older.hello.run == hello.run && RankOf(connection, self_) < RankOf(older, self_)) return;
    slot.link.reset();
    if (!for_data) handlers_.on_contact(node, false);
  }
  slot.link = std::make_unique<RouterLink>(std::move(connection));
  RouterLink& link = *slot.link;
  if (!for_data) {
    link.connection.stream->ReadAhead();
    link.connection.watch->SetHandler([this, node, &link] { Pump(node, link); });
    handlers_.on_contact(node, true);
  } else if (!StartStream(node, link)) {
    slot.link.reset();
  }
  if (IsLinked(peer) && !std::exchange(peer.problem, {}).empty())
    spdlog::info("linked to the router at {}", ffo::FormatNode(node));
}

// From here on the shard's thread serves it, and only tells this one of its end.
bool PeerLinks::StartStream(NodeId node, RouterLink& link) {
  PeerConnection& connection = link.connection;
  const Purpose purpose = connection.hello.purpose;
  const SoftPort& port = soft_ports_.at(purpose.own_shard);
  const bool encrypts = !allows_plaintext_ || !connection.hello.allows_plaintext;
  const std::optional<DataKeys> keys = encrypts ? connection.stream->ExportKeys() : std::nullopt;
  if (encrypts && !keys) return false;
  connection.stream.reset();
  connection.watch = port.loop->Add(connection.watch->Release(), [this, node, purpose, &link] {
    const Result<> health = link.data->OnReady();
    if (health || std::exchange(link.has_ended, true)) return;
    loop_.Soon([this, node, purpose, health] {
      if (RouterLink* same = Find(node, purpose); same != nullptr && same->has_ended)
        Settle(node, *same, health);
    });
  });
  if (!connection.watch) return false;
  link.data.emplace(*port.soft, connection.hello.ports.all.at(purpose.peer_shard),
                    *connection.watch, link.stalls, *port.data_moved, keys);
  return true;
}

void PeerLinks::OnFailed(NodeId node, const std::string& problem) {
  const auto peer = peers_.find(node);
  const bool news =
      peer == peers_.end()
          ? ++strangers_logged_ <= kMaxStrangersLogged
          : !IsLinked(peer->second) && std::exchange(peer->second.problem, problem) != problem;
  if (news) spdlog::warn("no link to {}: {}", ffo::FormatNode(node), problem);
}

void PeerLinks::Pump(NodeId node, RouterLink& link) {
  Settle(node, link, link.connection.stream->Pump([&](std::string_view bytes) -> Result<> {
    const std::optional<Frame> frame = Decode(bytes);
    if (!frame || std::holds_alternative<Hello>(*frame))
      return Failure{"it broke the protocol; run one version of FreeFlow on all hosts"};
    handlers_.on_frame(node, *frame);
    return {};
  }));
}

void PeerLinks::Settle(NodeId node, RouterLink& link, const Result<>& health) {
  if (health) {
    link.connection.watch->WatchForRoom(link.connection.stream->wants_to_write());
    return;
  }
  const Purpose purpose = link.connection.hello.purpose;
  peers_.at(node).slots.at(purpose).link.reset();
  OnFailed(node, health.error().message);
  if (!purpose.for_data) handlers_.on_contact(node, false);
}

PeerLinks::RouterLink* PeerLinks::Find(NodeId node, Purpose purpose) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end() || !peer->second.slots.contains(purpose)) return nullptr;
  return peer->second.slots.at(purpose).link.get();
}

bool PeerLinks::Send(NodeId node, const Frame& frame) {
  RouterLink* link = Find(node);
  if (link == nullptr) return false;
  link->connection.stream->Write(Encode(frame));
  link->stalls.OnWrite();
  if (std::ranges::count(unflushed_, node) == 0) unflushed_.push_back(node);
  return true;
}

void PeerLinks::FlushAll() {
  for (const NodeId node : std::exchange(unflushed_, {})) {
    RouterLink* link = Find(node);
    if (link != nullptr) Settle(node, *link, link->connection.stream->Flush());
  }
}

const HostPorts& PeerLinks::PortsOf(NodeId node) const {
  static const HostPorts kUnheard;
  const auto found = peers_.find(node);
  return found == peers_.end() ? kUnheard : found->second.ports;
}

NodeId PeerLinks::FindLowestLinked() const {
  for (const auto& [node, peer] : peers_) {
    if (const auto control = peer.slots.find({});
        control != peer.slots.end() && control->second.link)
      return std::min(node, self_);
  }
  return self_;
}

std::map<NodeId, std::string> PeerLinks::Problems() const {
  std::map<NodeId, std::string> problems;
  for (const auto& [node, peer] : peers_) problems[node] = peer.problem;
  return problems;
}

}  // namespace freeflow::router
