#include "backends/verbs/config.h"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <system_error>

namespace freeflow::verbs {
namespace {

using enum Finding::Level;
using Findings = std::vector<Finding>;

// For the router's own queues and datagram buffers, with something left for containers.
constexpr uint64_t kLeastLockableBytes = uint64_t{32} << 20;
// Send queues are at most this deep, with the marker that ends a flush.
constexpr uint32_t kRoomForSends = 129;

bool IsActive(const PortAttributes& port) { return port.attributes.state == IBV_PORT_ACTIVE; }
bool IsInfiniBand(const PortAttributes& port) {
  return port.attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
}

// None if the port's speed or width is unknown here.
std::optional<uint64_t> SignalBits(const ibv_port_attr& port) {
  // By the bit that is set in `active_speed` and `active_width`.
  constexpr std::array<uint64_t, 8> kLaneMbits = {2'500,  5'000,  10'000, 10'000,
                                                  14'000, 25'000, 50'000, 100'000};
  constexpr std::array<uint64_t, 5> kLanes = {1, 4, 8, 12, 2};
  const size_t speed = std::countr_zero(port.active_speed);
  const size_t width = std::countr_zero(port.active_width);
  if (speed >= kLaneMbits.size() || width >= kLanes.size()) return std::nullopt;
  return kLaneMbits.at(speed) * 1'000'000 * kLanes.at(width);
}

// What the port's speed leaves for payload in full packets. One that is too high only weakens the
// bound on the NIC's queue, so an unknown speed counts as a great one.
uint64_t LineBits(const ibv_port_attr& port) {
  constexpr uint64_t kRoceFramingBytes = 82;
  const uint64_t mtu = MtuBytes(std::clamp(port.active_mtu, IBV_MTU_256, IBV_MTU_4096));
  return SignalBits(port).value_or(800'000'000'000) * mtu / (mtu + kRoceFramingBytes);
}

// The first card of a host is often a slow one, for management.
uint64_t SpeedOfPort(const PortAttributes& port) {
  return IsActive(port) ? SignalBits(port.attributes).value_or(1) : 0;
}

uint64_t SpeedOf(const DeviceAttributes& device) {
  uint64_t speed = 0;
  for (const PortAttributes& port : device.ports) speed = std::max(speed, SpeedOfPort(port));
  return speed;
}

const DeviceAttributes* ChooseDevice(const HostAttributes& host, const Selector& selector,
                                     const Family& family, Findings& findings) {
  const DeviceAttributes* chosen = nullptr;
  std::string names;
  for (const DeviceAttributes& device : host.devices) {
    if (device.open_error == 0 && !family.contains(device)) continue;
    names += (names.empty() ? "" : ", ") + device.name;
    const bool better = chosen == nullptr || SpeedOf(device) > SpeedOf(*chosen);
    if (selector.device.empty() ? better : device.name == selector.device) chosen = &device;
  }
  if (chosen == nullptr) {
    findings.push_back({"device", kError,
                        std::string("no ") + family.name + " device" +
                            (selector.device.empty() ? "" : " is named " + selector.device) + "; " +
                            (names.empty() ? family.how_to_get_one : "this host has " + names)});
  } else if (chosen->open_error != 0) {
    findings.push_back({"device", kError,
                        "cannot open " + chosen->name + ": " +
                            std::generic_category().message(chosen->open_error) +
                            "; give this user access to /dev/infiniband"});
    return nullptr;
  } else {
    findings.push_back(
        {"device", kOk, chosen->name + ", firmware " + chosen->attributes.orig_attr.fw_ver});
  }
  return chosen;
}

const PortAttributes* ChoosePort(const DeviceAttributes& device, const Selector& selector,
                                 Findings& findings) {
  const auto port = selector.port
                        ? std::ranges::find(device.ports, *selector.port, &PortAttributes::number)
                        : std::ranges::max_element(device.ports, {}, SpeedOfPort);
  if (port == device.ports.end()) {
    findings.push_back(
        {"port", kError,
         device.name + " has no such port; use 1 to " + std::to_string(device.ports.size())});
    return nullptr;
  }
  const std::string name = "port " + std::to_string(port->number);
  if (IsActive(*port)) {
    findings.push_back(
        {"port", kOk,
         name + " is active, on " + (IsInfiniBand(*port) ? "InfiniBand" : "Ethernet")});
    return &*port;
  }
  findings.push_back(
      {"port", kError,
       name + (port->attributes.state == IBV_PORT_DOWN
                   ? " is down; check its cable, and run `ip link set NETDEV up` for the NETDEV in "
                     "`rdma link`"
                   : " has a link but is not active; start a subnet manager, such as opensm")});
  return nullptr;
}

const ibv_gid_entry* ChooseGid(const PortAttributes& port, const Selector& selector,
                               Findings& findings) {
  const auto entry = selector.gid_index ? std::ranges::find(port.gids, *selector.gid_index,
                                                            &ibv_gid_entry::gid_index)
                                        : std::ranges::max_element(port.gids, {}, RankOf);
  const std::string fix = "; give the port's NETDEV an address with `ip address add`";
  if (entry == port.gids.end() || RankOf(*entry) == 0 || entry->gid_index > UINT8_MAX) {
    findings.push_back(
        {"gid", kError,
         selector.gid_index
             ? "that GID is empty or RoCE v1; pick a RoCE v2 one from `ibv_devinfo -v`, or none"
             : "the port has no RoCE v2 GID" + fix});
    return nullptr;
  }
  const std::string name =
      "index " + std::to_string(entry->gid_index) + ", " + FormatGid(entry->gid);
  if (IsInfiniBand(port)) {
    findings.push_back({"gid", kOk, name + ", LID " + std::to_string(port.attributes.lid)});
  } else if (RankOf(*entry) == 1) {
    findings.push_back({"gid", kWarning, name + " is link-local, so no router forwards it" + fix});
  } else {
    findings.push_back({"gid", kOk, name + ", RoCE v2"});
  }
  return &*entry;
}

Finding CheckPkey(const PortAttributes& port, uint16_t pkey) {
  const std::optional<uint16_t> index = FindPkey(port, pkey);
  if (index) return {"pkey", kOk, "index " + std::to_string(*index)};
  return {"pkey", kError,
          IsInfiniBand(port) ? "the port is not in the partition of --pkey; add it in the subnet "
                               "manager, or write a hexadecimal key with 0x"
                             : "RoCE has no partitions; leave out --pkey"};
}

Finding CheckMtu(const PortAttributes& port) {
  const std::string size = std::to_string(MtuBytes(port.attributes.active_mtu)) + " bytes";
  if (port.attributes.active_mtu == port.attributes.max_mtu) return {"mtu", kOk, size};
  return {"mtu", kWarning,
          size + ", which costs throughput; " +
              (IsInfiniBand(port)
                   ? "raise it in the subnet manager"
                   : "run `ip link set NETDEV mtu 4200`, if the switches carry frames that large")};
}

Finding CheckLockable(uint64_t bytes) {
  if (bytes == UINT64_MAX) return {"memlock", kOk, "unlimited"};
  return {"memlock", bytes < kLeastLockableBytes ? kError : kWarning,
          "the router may lock " + std::to_string(bytes >> 20) +
              " MiB, for itself and all containers' regions; start it with `ulimit -l unlimited`"};
}

nic::Capabilities CapabilitiesOf(const ibv_device_attr& device, const PortAttributes& port,
                                 const ibv_gid& gid) {
  const auto least = [](auto... counts) {
    return static_cast<uint32_t>(std::min({int64_t{counts}...}));
  };
  return {
      .address = {FromVerbs(gid), IsInfiniBand(port) ? port.attributes.lid : uint16_t{0},
                  static_cast<uint8_t>(port.attributes.active_mtu)},
      .max_queue_depth = least(device.max_qp_wr, device.max_srq_wr, device.max_cqe - kRoomForSends),
      .max_sges = least(device.max_sge, device.max_sge_rd, device.max_srq_sge),
      .max_message_bytes = port.attributes.max_msg_sz,
      .max_reads_in_flight =
          static_cast<uint8_t>(least(device.max_qp_rd_atom, device.max_qp_init_rd_atom, 128)),
      .max_pds = least(device.max_pd),
      .max_regions = least(device.max_mr),
      .max_qps = least(device.max_qp),
      .max_srqs = least(device.max_srq),
      .max_windows = least(device.max_mw),
      .max_region_bytes = device.max_mr_size,
      .has_atomics = device.atomic_cap != IBV_ATOMIC_NONE,
      .line_bits = LineBits(port.attributes)};
}

// Of InfiniBand. The last two bytes of a GID's prefix number its subnet, and the two before those
// may be a floating LID, at which the other subnets reach it.
bool IsInOtherSubnet(const Config& config, const nic::Address& peer) {
  const uint8_t* own = config.capabilities.address.gid.bytes.data();
  const uint8_t* theirs = peer.gid.bytes.data();
  return peer.lid != 0 &&
         (std::memcmp(own, theirs, 4) != 0 || std::memcmp(own + 6, theirs + 6, 2) != 0);
}

uint16_t FloatingLidOf(const Gid& gid) { return gid.bytes[4] << 8 | gid.bytes[5]; }

}  // namespace

Choice ChooseAny(const HostAttributes& host, const Selector& selector, const Family& family) {
  Choice choice;
  Findings& findings = choice.findings;
  const DeviceAttributes* device = ChooseDevice(host, selector, family, findings);
  const PortAttributes* port =
      device == nullptr ? nullptr : ChoosePort(*device, selector, findings);
  const ibv_gid_entry* gid = port == nullptr ? nullptr : ChooseGid(*port, selector, findings);
  if (port != nullptr) findings.push_back(CheckMtu(*port));
  if (port != nullptr && selector.wire.pkey)
    findings.push_back(CheckPkey(*port, *selector.wire.pkey));
  findings.push_back(CheckLockable(host.lockable_bytes));
  if (gid == nullptr || std::ranges::count(findings, kError, &Finding::level) != 0) return choice;
  choice.config = Config{
      .device = device->name,
      .port = port->number,
      .gid_index = static_cast<uint8_t>(gid->gid_index),
      .gid_rank = RankOf(*gid),
      .other_gids = GidsOf(*port),
      .pkey_index = *FindPkey(*port, selector.wire.pkey),
      .always_global = !IsInfiniBand(*port) || (port->attributes.flags & IBV_QPF_GRH_REQUIRED) != 0,
      .capabilities = CapabilitiesOf(device->attributes.orig_attr, *port, gid->gid),
      .max_cq_entries = static_cast<uint32_t>(device->attributes.orig_attr.max_cqe),
      .wire = selector.wire};
  return choice;
}

const DeviceAttributes& AttributesOfDevice(const HostAttributes& host, const Config& config) {
  return *std::ranges::find(host.devices, config.device, &DeviceAttributes::name);
}

Gid FromVerbs(const ibv_gid& gid) { return {std::to_array(gid.raw)}; }

std::string FormatGid(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

std::set<Gid> GidsOf(const PortAttributes& port) {
  std::set<Gid> gids;
  for (const ibv_gid_entry& entry : port.gids) gids.insert(FromVerbs(entry.gid));
  return gids;
}

// RoCE v1 cannot be routed, and neither can a link-local address.
int RankOf(const ibv_gid_entry& entry) {
  if (entry.gid_type == IBV_GID_TYPE_IB) return 1;
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 0;
  if (FromVerbs(entry.gid).IsIpv4())
    return entry.gid.raw[12] == 169 && entry.gid.raw[13] == 254 ? 1 : 3;
  return entry.gid.raw[0] == 0xfe && (entry.gid.raw[1] & 0xc0) == 0x80 ? 1 : 2;
}

// The top bit tells a full member from a limited one, and two limited members cannot talk.
std::optional<uint16_t> FindPkey(const PortAttributes& port, std::optional<uint16_t> pkey) {
  constexpr int kFullMember = 0x8000;
  if (!pkey) return 0;
  for (const int wanted : {*pkey | kFullMember, *pkey & ~kFullMember}) {
    const auto found = std::ranges::find(port.pkeys, wanted);
    if (found != port.pkeys.end() && (wanted & ~kFullMember) != 0)
      return found - port.pkeys.begin();
  }
  return std::nullopt;
}

bool HasPathTo(const Config& config, const nic::Address& peer) {
  return !IsInOtherSubnet(config, peer) || FloatingLidOf(peer.gid) != 0;
}

ibv_ah_attr PathTo(const Config& config, const nic::QpSettings& settings) {
  const nic::Address& peer = settings.peer_address;
  const auto marked = [&](const std::optional<backend::PerPriority>& operators, uint8_t programs) {
    return operators ? operators->at(Raw(settings.priority)) : programs;
  };
  const bool is_routed = !settings.resolved_path && IsInOtherSubnet(config, peer);
  // The flow label spreads connections over the fabric's paths.
  ibv_ah_attr path{
      .grh = {.flow_label = settings.receive_psn & IB_GRH_FLOWLABEL_MASK,
              .sgid_index = config.gid_index,
              .hop_limit = 64,
              .traffic_class = marked(config.wire.traffic_classes, settings.traffic_class)},
      .dlid = is_routed ? FloatingLidOf(peer.gid) : peer.lid,
      .sl = settings.resolved_path && peer.lid != 0
                ? settings.resolved_path->service_level
                : marked(config.wire.service_levels, settings.service_level),
      .is_global = config.always_global || IsInOtherSubnet(config, peer),
      .port_num = config.port};
  std::ranges::copy(peer.gid.bytes, path.grh.dgid.raw);
  return path;
}

}  // namespace freeflow::verbs
