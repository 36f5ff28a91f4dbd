#include "ffr/overlay/overlay.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include "ffo/base/names/node_address.h"
#include "ffo/base/os/capability.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/net/nftables.h"

namespace freeflow::router {
namespace {

constexpr const char* kDevice = "vxlan";
constexpr uint32_t kHeaderBytes = 50;
constexpr uint32_t kLargestMtu = 9000;
constexpr uint16_t kRocePort = 4791;

// VXLAN listens on all addresses, so hosts that share one loopback each need a port of their own.
net::VxlanEnd EndOf(NodeId node) {
  const Gid address = ffo::AddressOf(node);
  const uint64_t spread = (Raw(node) >> 16) * 97 + ffo::PortOf(node);
  return {address, ffo::IsLoopback(address) ? static_cast<uint16_t>(20000 + spread % 9973)
                                            : ffo::PortOf(node)};
}

// It outlasts a router that crashes, as the devices do.
std::string FilterTableOf(NodeId self) { return fmt::format("ip freeflow-{:x}", Raw(self)); }

Result<net::Netlink> OpenInside(int network) {
  std::optional<Result<net::Netlink>> opened;
  std::thread([&] {
    opened = setns(network, CLONE_NEWNET) == 0
                 ? net::Netlink::Open()
                 : os::SystemFailure("cannot enter the tenant's network");
  }).join();
  return std::move(*opened);
}

}  // namespace

Overlay::Overlay(EventLoop& loop, NodeId self)
    : self_(self),
      mtu_(std::min(net::MtuAt(ffo::AddressOf(self)), kLargestMtu) - kHeaderBytes),
      bell_(loop.AddEdges(os::UniqueFd(eventfd(0, EFD_CLOEXEC)), [this] { Report(); })),
      thread_(&Overlay::Work, this) {}

Overlay::~Overlay() {
  Post([this] {
    for (auto& [tenant, tunnel] : tunnels_) {
      if (tunnel.inside) tunnel.inside->DeleteIfPresent(kDevice);
    }
    if (has_filter_) std::ignore = net::RunNftables("delete table " + FilterTableOf(self_));
  });
  Post(nullptr);
  thread_.join();
}

void Overlay::SetMembers(Nodes members) {
  Post([this, members = std::move(members)] {
    if (std::exchange(members_, members) == members) return;
    // A router that may not set up the filter cannot make a tunnel either.
    if (!os::HasCapability(CAP_NET_ADMIN)) return;
    const Result<> filtered = AdmitOnlyMembers();
    if (!filtered && has_filter_) spdlog::warn("{}", filtered.error().message);
  });
}

Result<> Overlay::AdmitOnlyMembers() {
  // Masquerading would give the packets of an engine's container this member's address.
  constexpr std::string_view kRules = R"(
      table {table}; delete table {table}
      table {table} {{
        chain received {{
          type filter hook input priority filter
          udp dport {own_port} ip saddr != {{ {members} }} drop
        }}
        chain forwarded {{
          type filter hook forward priority filter
          ip daddr {{ {members} }} udp dport {{ {ports} }} ip saddr != {{ {members} }} drop
        }}
      }})";
  Nodes members = members_;
  members.insert(self_);
  std::set<std::string> addresses;
  std::set<uint16_t> ports = {kRocePort};
  for (const NodeId member : members) {
    addresses.insert(ffo::FormatAddress(ffo::AddressOf(member)));
    ports.insert(EndOf(member).port);
  }
  RETURN_IF_ERROR(net::RunNftables(fmt::format(
      kRules, fmt::arg("table", FilterTableOf(self_)), fmt::arg("own_port", EndOf(self_).port),
      fmt::arg("members", fmt::to_string(fmt::join(addresses, ","))),
      fmt::arg("ports", fmt::to_string(fmt::join(ports, ","))))));
  has_filter_ = true;
  return {};
}

void Overlay::Join(TenantId tenant, int network, uint32_t vni, Nodes nodes, Done done) {
  const auto own = std::make_shared<os::UniqueFd>(fcntl(network, F_DUPFD_CLOEXEC, 0));
  Post([this, tenant, own, vni, nodes = std::move(nodes), done = std::move(done)] {
    Tunnel& tunnel = tunnels_[tenant];
    if (tunnel.vni != vni) tunnel = {own, vni};
    const Result<> updated = Update(tunnel, nodes);
    const std::scoped_lock lock(mutex_);
    reports_.emplace_back([done, updated] { done(updated); });
    if (bell_) eventfd_write(bell_->fd(), 1);
  });
}

void Overlay::SetNodes(TenantId tenant, Nodes nodes) {
  Post([this, tenant, nodes = std::move(nodes)] {
    const auto found = tunnels_.find(tenant);
    if (found == tunnels_.end() || !found->second.inside) return;
    if (const Result<> updated = Update(found->second, nodes); !updated)
      spdlog::warn("{}", updated.error().message);
  });
}

// The namespace goes in its own time, and the number must be free for the next one.
void Overlay::Leave(TenantId tenant) {
  Post([this, tenant] {
    auto tunnel = tunnels_.extract(tenant);
    if (tunnel && tunnel.mapped().inside) tunnel.mapped().inside->DeleteIfPresent(kDevice);
  });
}

Result<> Overlay::Update(Tunnel& tunnel, Nodes nodes) {
  nodes.erase(self_);
  // The kernel answers what it has learnt at its own port. Otherwise every frame goes to all hosts.
  const bool learns =
      !ffo::IsLoopback(ffo::AddressOf(self_)) && std::ranges::all_of(nodes, [&](NodeId node) {
        return EndOf(node).port == EndOf(self_).port;
      });
  if (std::exchange(tunnel.learns, learns) != learns || !tunnel.inside) {
    RETURN_IF_ERROR(Create(tunnel));
  }
  std::erase_if(tunnel.flooded, [&](NodeId node) {
    return !nodes.contains(node) && tunnel.inside->SetFlooding(kDevice, EndOf(node), false);
  });
  for (const NodeId node : nodes) {
    if (tunnel.flooded.contains(node)) continue;
    RETURN_IF_ERROR(tunnel.inside->SetFlooding(kDevice, EndOf(node), true));
    tunnel.flooded.insert(node);
  }
  return {};
}

Result<> Overlay::Create(Tunnel& tunnel) {
  if (!has_filter_) RETURN_IF_ERROR(AdmitOnlyMembers());
  tunnel.inside.reset();
  tunnel.flooded.clear();
  Result<net::Netlink> inside = OpenInside(tunnel.network->get());
  if (!inside) return inside.error();
  Result<net::Netlink> host = net::Netlink::Open();
  if (!host) return host.error();
  inside->DeleteIfPresent(kDevice);  // a router that crashed left it
  const net::Vxlan vxlan{kDevice, tunnel.network->get(), tunnel.vni, EndOf(self_),
                         mtu_,    tunnel.learns};
  Result<> added = host->AddVxlan(vxlan);
  // Or left one in a namespace that the kernel is still taking down.
  for (int tries = 0; !added && added.error().code == EEXIST && tries < 100; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    added = host->AddVxlan(vxlan);
  }
  RETURN_IF_ERROR(added);
  RETURN_IF_ERROR(inside->SetUp(kDevice, net::kBridge));
  tunnel.inside = *inside;
  return {};
}

void Overlay::Post(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  posted_.notify_one();
}

void Overlay::Work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return !jobs_.empty(); });
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    if (!job) return;
    job();
  }
}

void Overlay::Report() {
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> reports = std::exchange(reports_, {});
  lock.unlock();
  for (const std::function<void()>& report : reports) report();
}

}  // namespace freeflow::router
