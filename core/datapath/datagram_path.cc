#include "core/datapath/datagram_path.h"

#include <algorithm>
#include <cstring>

#include "core/datapath/grh.h"
#include "core/device/keys.h"
#include "core/device/offers.h"
#include "core/sched/limiter.h"

namespace freeflow {
namespace {

// A send whose Q_Key has this bit uses its QP's own.
constexpr uint32_t kUseOwnQkey = 1U << 31;
constexpr uint8_t kIpv6Packet = 1;
constexpr uint8_t kIpv4Packet = 2;

// The SGEs of one request that a datagram touches. Their keys have been checked.
struct DatagramBuffers {
  void Add(const Region& region, const abi::Sge& entry) {
    relayed = relayed || region.memory.relayed != nullptr;
    regions[count] = &region;
    entries[count++] = entry;
  }
  std::span<const abi::Sge> list() const { return std::span(entries).first(count); }
  // The bytes of an entry after the first `done`, as far as they lie in one piece.
  std::span<std::byte> PieceOf(uint32_t i, size_t done) const {
    return regions[i]->memory.PieceAt(entries[i].address - regions[i]->creation.address + done,
                                      entries[i].length - done);
  }

  std::array<abi::Sge, abi::kMaxSges> entries;
  std::array<const Region*, abi::kMaxSges> regions;
  uint32_t count = 0;
  bool relayed = false;
};

// The shard copies each datagram itself, and only a NIC can reach a dma-buf.
bool CanCopy(const Region* region) { return region != nullptr && !region->memory.dma_buf; }

// Both addresses of a packet are of one family, whichever GID index was named.
std::optional<Gid> SourceFor(const Context& context, const Gid& destination) {
  const Addresses& own = context.container->addresses;
  if (destination.IsIpv4()) return own.ipv4;
  return destination.Address() == destination && own.ipv6 ? *own.ipv6
                                                          : own.GidAt(0, context.rail->id);
}

DatagramLabel MakeLabel(const QueuePair& qp, const abi::SendWqe& entry, const Gid& source,
                        const abi::DatagramOperands& to) {
  const abi::Path& path = to.path;
  const Container& container = *qp.context->container;
  const TenantGrant& grant = container.tenant->grant;
  const CmId* id = grant.rules.names_ports() || grant.profiles != Profiles::kUnused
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
          .qkey = (Raw(entry.rkey) & kUseOwnQkey) != 0 ? qp.attributes.qkey : Raw(entry.rkey),
          .immediate = HasImmediate(entry.opcode) ? entry.immediate : 0};
}

// Finds room for that many bytes in the next receive.
Status FindTargets(ReceiveQueue& receive, size_t length, DatagramBuffers& targets) {
  const uint32_t index = receive.ring.taken();
  const uint32_t count = receive.ring.Copy(index).value.count;
  if (count > receive.sges) return Status::kLocalQpOperation;
  for (uint32_t i = 0; i < count && length != 0; ++i) {
    auto part = CopyOut<abi::Sge>(receive.ring.Payload(index) + i * sizeof(abi::Sge));
    part.value.length = static_cast<uint32_t>(std::min<size_t>(part.value.length, length));
    if (part.value.length == 0) continue;
    const Region* region = CheckSge(receive.keys, part, access_flag::kLocalWrite);
    if (!CanCopy(region)) return Status::kLocalProtection;
    targets.Add(*region, part.value);
    length -= part.value.length;
  }
  return length == 0 ? Status::kSuccess : Status::kLocalLength;
}

// The targets are exactly as long as both. False if their memory is lost.
bool Scatter(const DatagramBuffers& targets, std::span<const std::byte> grh,
             std::span<const std::byte> payload) {
  for (uint32_t i = 0; i < targets.count; ++i) {
    for (size_t done = 0; done < targets.entries[i].length;) {
      const std::span<std::byte> to = targets.PieceOf(i, done);
      std::span<const std::byte>& from = grh.empty() ? payload : grh;
      const size_t length = std::min(to.size(), from.size());
      std::memcpy(to.data(), from.data(), length);
      done += length;
      from = from.subspan(length);
    }
    if (IsLost(targets.regions[i]->memory.loss)) return false;
  }
  return true;
}

bool Accepts(const QueuePair& qp, const DatagramLabel& label) {
  const QpState state = qp.attributes.state;
  return qp.IsDatagram() && state >= QpState::kReadyToReceive && state != QpState::kError &&
         qp.attributes.qkey == label.qkey && qp.send.phase != SendPhase::kStopped;
}

// A datagram's sender is not asked to slow down, so what passes an ingress limit is dropped.
bool AdmitIngress(Container& container, uint64_t bytes, Time now) {
  const std::array buckets = {&container.datagram_ingress, &container.tenant->datagram_ingress};
  if (std::ranges::any_of(buckets,
                          [now](const TokenBucket* one) { return one->paid_until() > now; }))
    return false;
  for (TokenBucket* bucket : buckets) {
    if (bucket->limits()) bucket->Spend(bytes, now, Limiter::kBurst);
  }
  return true;
}

Port PortOf(const DatagramLabel& label) {
  return label.has_port != 0 ? Port(label.port) : std::nullopt;
}

}  // namespace

DatagramPath::DatagramPath(Runtime& runtime, Registry& registry, MulticastGroups& groups,
                           Firewall& firewall, TrafficCounters& traffic,
                           CompletionWriter& completions, RelayDatagramPath& relay)
    : runtime_(runtime),
      registry_(registry),
      groups_(groups),
      firewall_(firewall),
      traffic_(traffic),
      completions_(completions),
      relay_(relay) {}

// Copies the entry's data to `to`, unless it is longer than any datagram. None if that takes time.
std::optional<Status> DatagramPath::Gather(QueuePair& qp, const abi::SendWqe& entry,
                                           const std::byte* data, std::byte* to, uint64_t& length) {
  if (entry.flags & send_flag::kInline) {
    if (entry.count > qp.capacity.inline_bytes) return Status::kLocalQpOperation;
    length = entry.count;
    std::memcpy(to, data, length);
    return Status::kSuccess;
  }
  if (entry.count > qp.capacity.send_sges) return Status::kLocalQpOperation;
  DatagramBuffers sources;
  for (uint32_t i = 0; i < entry.count; ++i) {
    const auto part = CopyOut<abi::Sge>(data + i * sizeof(abi::Sge));
    if (part.value.length == 0) continue;
    const Region* region = CheckSge(qp.send.keys, part, 0);
    if (!CanCopy(region)) return Status::kLocalProtection;
    sources.Add(*region, part.value);
    length += part.value.length;
  }
  if (length > abi::kMaxDatagramBytes) return Status::kSuccess;
  if (sources.relayed) return relay_.GatherByRelay(qp, sources.list(), {to, length});
  for (uint32_t i = 0; i < sources.count; ++i) {
    for (const std::byte* start = to; to != start + sources.entries[i].length;)
      to = std::ranges::copy(sources.PieceOf(i, to - start), to).out;
    if (IsLost(sources.regions[i]->memory.loss)) return Status::kLocalProtection;
  }
  return Status::kSuccess;
}

void DatagramPath::Transmit(const Context& context, const DatagramLabel& label,
                            size_t payload_bytes) {
  std::memcpy(buffer_.data(), &label, sizeof label);
  const std::span datagram(buffer_.data(), sizeof label + payload_bytes);
  const RailId rail = label.route.destination.RailOfAlias().value_or(context.rail->id);
  const auto post = [&](NodeId node) {
    if (const auto port = runtime_.host().PortOf(node, rail))
      context.nic().PostDatagram(*port, datagram);
  };
  if (label.route.destination.IsMulticast()) {
    std::ranges::for_each(runtime_.host().NodesOf(label.tenant), post);
  } else if (const auto node =
                 runtime_.host().Locate(label.tenant, label.route.destination.Address())) {
    post(*node);
  }
}

// None if the send has to wait.
std::optional<Status> DatagramPath::SendNext(QueuePair& qp, uint64_t& length) {
  const uint32_t index = qp.send.ring.taken();
  const abi::SendWqe entry = qp.send.ring.Copy(index).value;
  const std::byte* payload = qp.send.ring.Payload(index);
  auto to = CopyOut<abi::DatagramOperands>(payload).value;
  to.path.Complete(qp.context->container->addresses.Primary());
  if (!IsAmong(entry.opcode, qp.send.opcodes) || !to.path.IsValid()) {
    return Status::kLocalQpOperation;
  }
  const std::optional<Status> status =
      Gather(qp, entry, payload + sizeof to, buffer_.data() + sizeof(DatagramLabel), length);
  // As on SoftRoCE (rxe_requester), one that is too long is not sent, and that is no error.
  if (status != Status::kSuccess || length > abi::kMaxDatagramBytes) return status;
  Container& container = *qp.context->container;
  const Gid& destination = to.path.destination;
  const std::optional<Gid> source = SourceFor(*qp.context, destination);
  if (!source) return status;
  const DatagramLabel label = MakeLabel(qp, entry, *source, to);
  // The rules judge a multicast for each member, where it arrives.
  if (destination.IsMulticast() ||
      firewall_.AdmitDatagram(container, source->Address(), destination.Address(), PortOf(label))) {
    Transmit(*qp.context, label, length);
  }
  return status;
}

void DatagramPath::Receive(QueuePair& qp, const DatagramLabel& label,
                           std::span<const std::byte> payload) {
  ReceiveQueue& receive = qp.ReceivesInUse();
  if (!Accepts(qp, label) || !HasRoomToScatter(qp) || !ProvideReceive(receive)) return;
  Container& container = *qp.context->container;
  const Gid source = label.route.source.Address();
  const Gid destination =
      label.route.destination.IsMulticast()
          ? SourceFor(*qp.context, source).value_or(container.addresses.Primary()).Address()
          : label.route.destination.Address();
  if (!firewall_.AdmitDatagram(container, source, destination, PortOf(label))) return;
  const auto payload_bytes = static_cast<uint32_t>(payload.size());
  if (!container.addresses.Has(source) && !AdmitIngress(container, payload_bytes, runtime_.now()))
    return;
  const bool with_immediate = label.with_immediate != 0;
  const Grh header = MakeGrh(label.route, payload_bytes, with_immediate);
  const std::span<const std::byte> grh = std::as_bytes(std::span(header));
  DatagramBuffers targets;
  const int flags =
      completion_flag::kWithGrh | (with_immediate ? completion_flag::kWithImmediate : 0);
  nic::Completion outcome{.length = static_cast<uint32_t>(sizeof header + payload_bytes),
                          .immediate = label.immediate,
                          .status = FindTargets(receive, sizeof header + payload_bytes, targets),
                          .opcode = CompletionOpcode::kReceive,
                          .flags = static_cast<uint8_t>(flags),
                          .solicited = label.solicited != 0};
  const Sender sender{label.from, source.Lid(),
                      label.route.source.IsIpv4() ? kIpv4Packet : kIpv6Packet};
  qp.context->container->last_datagram = runtime_.now();
  // As on SoftRoCE. Otherwise anyone who knows the Q_Key could fail the QP.
  if (outcome.status == Status::kLocalLength) return;
  if (outcome.status == Status::kSuccess && targets.relayed) {
    // A context that is stopping for a migration must come to rest.
    if (!qp.context->IsHeld() &&
        relay_.ScatterByRelay(qp, targets.list(), grh, payload, outcome, sender)) {
      traffic_.CountReceive(*qp.context, payload_bytes);
    }
    return;
  }
  if (outcome.status == Status::kSuccess && !Scatter(targets, grh, payload))
    outcome.status = Status::kLocalProtection;
  if (outcome.status == Status::kSuccess) traffic_.CountReceive(*qp.context, payload_bytes);
  if (IsScattering(qp)) return RelayDatagramPath::CompleteBehindRelayed(qp, outcome, sender);
  outcome.id = ReceivePath::TakeReceive(qp);
  completions_.CompleteReceive(qp, outcome, sender);
}

Work DatagramPath::SendDatagrams(QueuePair& qp, const Work& allowance) {
  Work work;
  while (work.requests < allowance.requests && work.bytes < allowance.bytes && qp.send.open &&
         qp.send.ring.HasNext() && qp.context->nic().HasRoomForDatagrams()) {
    uint64_t length = 0;
    const std::optional<Status> status = SendNext(qp, length);
    if (!status) break;
    completions_.CompleteNextSend(qp, *status, static_cast<uint32_t>(length));
    if (status != Status::kSuccess) break;
    ++work.requests;
    work.bytes += length <= abi::kMaxDatagramBytes ? length : 0;
  }
  traffic_.CountSends(qp, work, 0);
  if (work.requests != 0) qp.context->container->last_datagram = runtime_.now();
  return work;
}

void DatagramPath::DeliverDatagram(const nic::Address& from, std::span<const std::byte> datagram) {
  if (datagram.size() < sizeof(DatagramLabel) || datagram.size() > nic::kMaxDatagramBytes) return;
  const DatagramLabel label = CopyOut<DatagramLabel>(datagram.data()).value;
  if (label.version != kLabelVersion) return;
  const auto home = runtime_.host().Locate(label.tenant, label.route.source.Address());
  if (!home || !runtime_.host().SendsFrom(*home, from)) return;

  const std::span<const std::byte> payload = datagram.subspan(sizeof label);
  const Gid destination = label.route.destination.Address();
  const ArrivedDatagram arrived{*home, label.tenant, destination, from, datagram};
  if (destination.IsMulticast()) {
    runtime_.host().ShareDatagram(arrived);
    if (label.to != kMulticastQpn) return;
    for (QueuePair* member : groups_.MembersOf(label.tenant, destination))
      Receive(*member, label, payload);
    return;
  }
  if (QueuePair* qp = registry_.FindQp(label.tenant, {destination, label.to})) {
    Receive(*qp, label, payload);
  } else {
    runtime_.host().ShareDatagram(arrived);
  }
}

}  // namespace freeflow
