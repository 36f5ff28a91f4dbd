#include "core/datagram_path.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/cm_calls.h"
#include "core/completion_path.h"
#include "core/datagram_label.h"
#include "core/keys.h"
#include "core/receive_path.h"
#include "core/route_header.h"
#include "core/tally.h"

namespace freeflow {
namespace {

// A send whose Q_Key has this bit uses its QP's own.
constexpr uint32_t kUseOwnQkey = 1U << 31;
constexpr uint8_t kIpv6Packet = 1;
constexpr uint8_t kIpv4Packet = 2;

std::byte* BytesAt(const Region& region, uint64_t address) {
  return region.memory.data + (address - region.creation.address);
}

// Copies the entry's data to `to`, unless it is longer than any datagram.
Status Gather(QueuePair& qp, const abi::SendEntry& entry, const std::byte* data, std::byte* to,
              uint64_t& length) {
  if (entry.flags & send_flag::kInline) {
    if (entry.count > qp.capacity.inline_bytes) return Status::kLocalQpOperation;
    length = entry.count;
    std::memcpy(to, data, length);
    return Status::kSuccess;
  }
  if (entry.count > qp.capacity.send_segments) return Status::kLocalQpOperation;
  for (uint32_t i = 0; i < entry.count; ++i) {
    const auto part = CopyOut<abi::ScatterEntry>(data + i * sizeof(abi::ScatterEntry));
    if (part.value.length == 0) continue;
    const Region* region = CheckLocal(qp.send.keys, part, 0);
    if (region == nullptr) return Status::kLocalProtection;
    if (length + part.value.length <= abi::kMaxDatagramBytes) {
      std::memcpy(to + length, BytesAt(*region, part.value.address), part.value.length);
      if (IsLost(region->memory.loss)) return Status::kLocalProtection;
    }
    length += part.value.length;
  }
  return Status::kSuccess;
}

// Both addresses of a packet are of one family, whichever GID index was named.
std::optional<Gid> SourceFor(const Addresses& own, const Gid& destination) {
  if (destination.IsIpv4()) return own.ipv4;
  return destination.Address() == destination && own.ipv6 ? own.ipv6 : own.GidAt(0);
}

bool Allows(Container& container, const Gid& from, const Gid& to, const DatagramLabel& label) {
  const Port port = label.has_port != 0 ? Port(label.port) : std::nullopt;
  if (container.tenant->grant.rules.Allows(from, to, port)) return true;
  ++container.traffic.denials;
  return false;
}

DatagramLabel MakeLabel(const QueuePair& qp, const abi::SendEntry& entry, const Gid& source,
                        const abi::DatagramOperands& to) {
  const abi::Path& path = to.path;
  const Container& container = *qp.context->container;
  const CmId* id = container.tenant->grant.rules.names_ports()
                       ? FindIntroducer(container, path.destination.Address(), to.qpn)
                       : nullptr;
  const bool has_port = id != nullptr && id->admission.started_here && id->node != kOutside;
  return {.version = kLabelVersion,
          .with_immediate = HasImmediate(entry.opcode),
          .solicited = (entry.flags & send_flag::kSolicited) != 0,
          .has_port = has_port,
          .port = has_port ? id->admission.port : uint16_t{0},
          .tenant = container.tenant->id,
          .route = {source, path.destination, path.flow_label, path.hop_limit, path.traffic_class},
          .from = qp.qpn,
          .to = VirtualQpn{Raw(to.qpn) & Raw(kMulticastQpn)},
          .qkey = (Raw(entry.remote_key) & kUseOwnQkey) != 0 ? qp.attributes.qkey
                                                             : Raw(entry.remote_key),
          .immediate = HasImmediate(entry.opcode) ? entry.immediate : 0};
}

void Transmit(ShardState& shard, const DatagramLabel& label, size_t payload_bytes) {
  std::memcpy(shard.datagram.data(), &label, sizeof label);
  const std::span datagram(shard.datagram.data(), sizeof label + payload_bytes);
  const auto post = [&](NodeId node) {
    if (const auto port = shard.host.PortOf(node)) shard.nic.PostDatagram(*port, datagram);
  };
  if (label.route.destination.IsMulticast()) {
    std::ranges::for_each(shard.host.NodesOf(label.tenant), post);
  } else if (const auto node = shard.host.Locate(label.tenant, label.route.destination.Address())) {
    post(*node);
  }
}

Status SendNext(ShardState& shard, QueuePair& qp, uint64_t& length) {
  const uint32_t index = qp.send.ring.taken();
  const abi::SendEntry entry = qp.send.ring.Copy(index).value;
  const std::byte* payload = qp.send.ring.Payload(index);
  auto to = CopyOut<abi::DatagramOperands>(payload).value;
  to.path.Complete(qp.context->container->addresses.Primary());
  if (!IsAmong(entry.opcode, qp.send.opcodes) || !to.path.IsValid()) {
    return Status::kLocalQpOperation;
  }
  const Status status =
      Gather(qp, entry, payload + sizeof to, shard.datagram.data() + sizeof(DatagramLabel), length);
  // As on SoftRoCE (rxe_requester), one that is too long is not sent, and that is no error.
  if (status != Status::kSuccess || length > abi::kMaxDatagramBytes) return status;
  Container& container = *qp.context->container;
  const Gid& destination = to.path.destination;
  const std::optional<Gid> source = SourceFor(container.addresses, destination);
  if (!source) return status;
  const DatagramLabel label = MakeLabel(qp, entry, *source, to);
  // The rules judge a multicast for each member, where it arrives.
  if (destination.IsMulticast() ||
      Allows(container, source->Address(), destination.Address(), label)) {
    Transmit(shard, label, length);
  }
  return status;
}

struct Target {
  std::span<std::byte> bytes;
  const MemoryLoss* loss;
};
using Targets = std::array<Target, abi::kMaxSegments>;

// Finds room for that many bytes in the next receive.
Status FindTargets(ReceiveQueue& receive, size_t length, Targets& targets) {
  const uint32_t index = receive.ring.taken();
  const uint32_t count = receive.ring.Copy(index).value.count;
  if (count > receive.segments) return Status::kLocalQpOperation;
  Target* next = targets.data();
  for (uint32_t i = 0; i < count && length != 0; ++i) {
    auto part =
        CopyOut<abi::ScatterEntry>(receive.ring.Payload(index) + i * sizeof(abi::ScatterEntry));
    part.value.length = static_cast<uint32_t>(std::min<size_t>(part.value.length, length));
    if (part.value.length == 0) continue;
    const Region* region = CheckLocal(receive.keys, part, access_flag::kLocalWrite);
    if (region == nullptr) return Status::kLocalProtection;
    *next++ = {{BytesAt(*region, part.value.address), part.value.length}, region->memory.loss};
    length -= part.value.length;
  }
  return length == 0 ? Status::kSuccess : Status::kLocalLength;
}

// Advances `target` past what it has filled. False if that memory is lost.
bool Scatter(Target*& target, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (target->bytes.empty()) ++target;
    const size_t length = std::min(bytes.size(), target->bytes.size());
    std::memcpy(target->bytes.data(), bytes.data(), length);
    if (IsLost(target->loss)) return false;
    target->bytes = target->bytes.subspan(length);
    bytes = bytes.subspan(length);
  }
  return true;
}

bool Accepts(const QueuePair& qp, const DatagramLabel& label) {
  const QpState state = qp.attributes.state;
  return qp.IsDatagram() && state >= QpState::kReadyToReceive && state != QpState::kError &&
         qp.attributes.qkey == label.qkey && qp.send.phase != SendPhase::kStopped;
}

void Receive(ShardState& shard, QueuePair& qp, const DatagramLabel& label,
             std::span<const std::byte> payload) {
  ReceiveQueue& receive = qp.srq == nullptr ? qp.receive : qp.srq->receive;
  if (!Accepts(qp, label) || !receive.ring.HasNext()) return;
  Container& container = *qp.context->container;
  const Gid source = label.route.source.Address();
  const Gid destination =
      label.route.destination.IsMulticast()
          ? SourceFor(container.addresses, source).value_or(container.addresses.Primary()).Address()
          : label.route.destination.Address();
  if (!Allows(container, source, destination, label)) return;
  const auto payload_bytes = static_cast<uint32_t>(payload.size());
  const bool with_immediate = label.with_immediate != 0;
  const RouteHeader header = MakeRouteHeader(label.route, payload_bytes, with_immediate);
  Targets targets;
  Status status = FindTargets(receive, sizeof header + payload_bytes, targets);
  // As on SoftRoCE. Otherwise anyone who knows the Q_Key could fail the QP.
  if (status == Status::kLocalLength) return;
  Target* target = targets.data();
  if (status == Status::kSuccess &&
      !(Scatter(target, std::as_bytes(std::span(header))) && Scatter(target, payload))) {
    status = Status::kLocalProtection;
  }
  if (status == Status::kSuccess) CountReceive(shard, container, payload_bytes);
  const int flags =
      completion_flag::kWithRouteHeader | (with_immediate ? completion_flag::kWithImmediate : 0);
  CompleteReceive(
      shard, qp,
      {.id = TakeReceive(qp),
       .length = static_cast<uint32_t>(sizeof header + payload_bytes),
       .immediate = label.immediate,
       .status = status,
       .opcode = CompletionOpcode::kReceive,
       .flags = static_cast<uint8_t>(flags),
       .solicited = label.solicited != 0},
      {label.from, source.Lid(), label.route.source.IsIpv4() ? kIpv4Packet : kIpv6Packet});
}

}  // namespace

Work SendDatagrams(ShardState& shard, QueuePair& qp, const Work& allowance) {
  Work work;
  while (work.requests < allowance.requests && work.bytes < allowance.bytes && qp.send.open &&
         qp.send.ring.HasNext() && shard.nic.HasRoomForDatagrams()) {
    uint64_t length = 0;
    const Status status = SendNext(shard, qp, length);
    CompleteNextSend(shard, qp, status, static_cast<uint32_t>(length));
    if (status != Status::kSuccess) break;
    ++work.requests;
    work.bytes += length <= abi::kMaxDatagramBytes ? length : 0;
  }
  CountSends(shard, qp, work, 0);
  return work;
}

void DeliverDatagram(ShardState& shard, const nic::Address& from,
                     std::span<const std::byte> datagram) {
  if (datagram.size() < sizeof(DatagramLabel) || datagram.size() > nic::kMaxDatagramBytes) return;
  const DatagramLabel label = CopyOut<DatagramLabel>(datagram.data()).value;
  if (label.version != kLabelVersion) return;
  const auto home = shard.host.Locate(label.tenant, label.route.source.Address());
  if (!home || !shard.host.SendsFrom(*home, from)) return;

  const std::span<const std::byte> payload = datagram.subspan(sizeof label);
  const Gid destination = label.route.destination.Address();
  const ArrivedDatagram arrived{*home, label.tenant, destination, from, datagram};
  if (destination.IsMulticast()) {
    shard.host.ShareDatagram(arrived);
    const auto group = shard.groups.find({label.tenant, destination});
    if (group == shard.groups.end() || label.to != kMulticastQpn) return;
    for (QueuePair* member : group->second) Receive(shard, *member, label, payload);
    return;
  }
  if (QueuePair* qp = shard.FindQp(label.tenant, {destination, label.to})) {
    Receive(shard, *qp, label, payload);
  } else {
    shard.host.ShareDatagram(arrived);
  }
}

}  // namespace freeflow
