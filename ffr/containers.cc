#include "ffr/containers.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "ffr/admin/protocol.h"
#include "ffr/container_folder.h"
#include "ffr/peers/node_address.h"

namespace freeflow::router {
namespace {

// A little above the limit on contexts, so that the first ones past it are told why.
constexpr size_t kMaxSessionsPerContainer = abi::Limits{}.contexts + 16;
// `freeflow status` goes on counting after the log has stopped.
constexpr uint64_t kFaultsLoggedPerContainer = 10;

void RemoveFolder(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

}  // namespace

Containers::Containers(admin::HostFolder host, EventLoop& loop, Shard& shard, Janitor& janitor,
                       Membership& membership)
    : host_(std::move(host)),
      loop_(loop),
      shard_(shard),
      janitor_(janitor),
      membership_(membership),
      mapping_budget_(std::make_shared<MappingBudget>(kRouterMappings, kRouterMappedBytes)) {
  host_.RemoveContainerFolders();  // what a router that crashed left behind
  mkdir(host_.containers().c_str(), 0711);
}

Containers::~Containers() {
  containers_.clear();
  host_.RemoveContainerFolders();
}

os::MaybeFailure Containers::CheckRoomFor(const ContainerSpec& spec) const {
  if (containers_.size() >= kMaxContainers) {
    return os::Failure{
        fmt::format("this host has {} containers, the limit; stop one", kMaxContainers)};
  }
  const std::optional<NodeId> home =
      membership_.Locate(TenantIdOf(spec.tenant), Gid::FromIpv4(spec.address));
  if (spec.own_network && home && *home != membership_.self()) {
    return os::Failure{fmt::format(
        "a container of tenant {} on the host {} has the address {}; pick another --ip or --tenant",
        spec.tenant, FormatNode(*home), admin::FormatIpv4(spec.address))};
  }
  for (const auto& [name, other] : containers_) {
    if (name == spec.name || other.spec.id == spec.id) {
      return os::Failure{fmt::format("a container named {} is running; pick another --name", name)};
    }
    if (other.spec.tenant == spec.tenant && other.spec.address == spec.address &&
        (spec.own_network || other.spec.own_network)) {
      return os::Failure{
          fmt::format("container {} of tenant {} has the address {}; pick another --ip or --tenant",
                      name, spec.tenant, admin::FormatIpv4(spec.address))};
    }
  }
  return std::nullopt;
}

os::Result<const Containers::Container*> Containers::Add(const ContainerSpec& spec) {
  if (os::MaybeFailure failure = CheckRoomFor(spec)) return *failure;
  const std::filesystem::path folder = host_.containers() / spec.id;
  const Gid address = Gid::FromIpv4(spec.address);
  os::Result<os::UniqueFd> socket = CreateContainerFolder(folder, address, spec.interface);
  std::unique_ptr<EventLoop::Watch> listener;
  if (socket) {
    listener =
        loop_.Add(std::move(*socket), [this, name = spec.name] { Accept(containers_.at(name)); });
  }
  if (!listener) {
    const os::Failure failure =
        socket ? os::SystemFailure("cannot watch a socket") : socket.failure();
    RemoveFolder(folder);
    return failure;
  }

  ++tenants_[spec.tenant].containers;
  const TenantId tenant = TenantIdOf(spec.tenant);
  membership_.Hold(tenant, address);
  const ContainerId id{++last_id_};
  shard_.AddContainer(id, tenant, Addresses::Of(address));
  spdlog::info("container {} of tenant {} started at {}", spec.name, spec.tenant,
               admin::FormatIpv4(spec.address));
  Container container{spec, id, folder, {janitor_, mapping_budget_}, std::move(listener)};
  return &containers_.emplace(spec.name, std::move(container)).first->second;
}

void Containers::Remove(const std::string& name) {
  Container& container = containers_.at(name);
  while (!container.sessions.empty()) EndSession(container, container.sessions.begin()->first, {});
  shard_.RemoveContainer(container.id);
  membership_.Release(TenantIdOf(container.spec.tenant), Gid::FromIpv4(container.spec.address));
  RemoveFolder(container.folder);
  if (--tenants_.at(container.spec.tenant).containers == 0) tenants_.erase(container.spec.tenant);
  spdlog::info("container {} ended", name);
  containers_.erase(name);
}

Tenant* Containers::FindTenant(const std::string& name) {
  const auto found = tenants_.find(name);
  return found == tenants_.end() ? nullptr : &found->second;
}

Session* Containers::FindSession(ContextId context) {
  const auto found = sessions_.find(context);
  return found == sessions_.end() ? nullptr : found->second;
}

void Containers::Accept(Container& container) {
  os::UniqueFd connection = loop_.Accept(container.listener->fd());
  if (!connection || container.sessions.size() >= kMaxSessionsPerContainer) return;
  const ContextId context{++last_id_};
  const auto end = [this, &container, context](std::string_view fault) {
    EndSession(container, context, fault);
  };
  std::unique_ptr<Session> session =
      Session::Start({loop_, shard_, janitor_, container.mapper, container.id, context, end},
                     std::move(connection));
  if (!session) return;
  sessions_[context] = session.get();
  container.sessions[context] = std::move(session);
}

void Containers::EndSession(Container& container, ContextId context, std::string_view fault) {
  if (!fault.empty() && ++container.faults <= kFaultsLoggedPerContainer) {
    spdlog::warn("closed a connection of container {}: {}", container.spec.name, fault);
  }
  sessions_.erase(context);
  container.sessions.erase(context);
}

}  // namespace freeflow::router
