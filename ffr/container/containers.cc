#include "ffr/container/containers.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <ranges>

#include "core/types/find.h"
#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/container/descriptor_reserve.h"

namespace freeflow::router {
namespace {

// A little above the limit on contexts, so that the first ones past it are told why.
constexpr size_t kMaxSessionsPerContainer = abi::Limits{}.contexts + 16;
// `freeflow status` goes on counting after the log has stopped.
constexpr uint64_t kFaultsLoggedPerContainer = 10;

constexpr Refusal kBarred{EACCES,
                          "the container has had the router fill 16 MiB of holes in its shared "
                          "memory; start it again, and punch no holes in registered memory"};

constexpr const char* kOnAnotherShard =
    "containers on two of the router's shards have its addresses; stop one of them";

Placement::Resident ResidentOf(const ContainerSpec& spec) {
  return {ffo::TenantIdOf(spec.tenant), spec.addresses, !spec.own_network && !spec.attached};
}

// A disk can take milliseconds to free blocks, for which no other container must wait. The new name
// is a container id too, so the next router removes what this one has not.
void RemoveFolder(const std::filesystem::path& folder, ContainerId id, Janitor& janitor) {
  const std::filesystem::path ended =
      folder.parent_path() / fmt::format("{:016x}{:016x}", getpid(), Raw(id));
  std::error_code ignored;
  // A link is the supervisor's, and leads to where the container is now.
  if (std::filesystem::is_symlink(folder, ignored)) return;
  const bool is_renamed = rename(folder.c_str(), ended.c_str()) == 0;
  const std::function<void()> remove = [doomed = is_renamed ? ended : folder, ignored]() mutable {
    std::filesystem::remove_all(doomed, ignored);
  };
  janitor.Do(remove);
}

}  // namespace

Placement::Resident Containers::Container::Resident() const { return ResidentOf(spec); }

abi::ObjectList Containers::Container::ListObjects(const abi::ObjectId& from) const {
  std::set<ContextId> contexts;
  for (const auto& [key, session] : sessions) contexts.insert(session->context());
  abi::ObjectList list{};
  for (const ContextId context : contexts) runner.shard().ListObjects(context, from, list);
  return list;
}

Containers::Containers(admin::HostFolder host, EventLoop& loop, Shards& shards,
                       Directory& directory, const ffo::PolicyGrants& grants)
    : host_(std::move(host)),
      loop_(loop),
      shards_(shards),
      directory_(directory),
      grants_(grants),
      mapping_budget_(std::make_shared<MappingBudget>(kRouterMappings, kRouterMappedBytes)) {
  if (directory.self() != ffo::kLoneNode) overlay_.emplace(loop, directory.self());
  const Result<std::shared_ptr<HoleGuard>> guard = HoleGuard::Start();
  if (guard) {
    hole_guard_ = *guard;
  } else {
    spdlog::warn(
        "{}, so a hostile container can have its memory charged to the router; allow that system "
        "call, on Linux 5.11 or later",
        guard.error().message);
  }
}

MemoryMapper Containers::NewMapper(ContainerId id) {
  const auto bar = [this, id] {
    Container* container = Find(id);
    if (container == nullptr) return;
    container->is_barred = true;
    while (!container->sessions.empty())
      EndSession(*container, container->sessions.begin()->first, kBarred.reason);
  };
  return {shards_.janitor, mapping_budget_, hole_guard_, [&loop = loop_, bar] { loop.Soon(bar); }};
}

Containers::~Containers() {
  twins_.clear();
  containers_.clear();
  if (owns_folder_) host_.RemoveContainerFolders();
}

void Containers::OwnFolder() {
  owns_folder_ = true;
  std::set<std::string> inherited;
  for (const auto& [id, container] : containers_) inherited.insert(container.spec.id);
  host_.RemoveContainerFolders(inherited);
  mkdir(host_.containers().c_str(), 0711);
  for (const auto& [id, container] : containers_)
    rename((container.folder / abi::kNextSocketName).c_str(),
           (container.folder / abi::kSocketName).c_str());
  ShowDevices();
}

DeviceTree Containers::TreeOf(const std::filesystem::path& folder,
                              const ContainerSpec& spec) const {
  std::vector<DeviceTree::Card> cards;
  for (const Card& card : shards_.rails().cards()) {
    const RailId rail{static_cast<uint32_t>(cards.size())};
    std::optional<backend::Place> place;
    // The host's PCI paths and CPUs mean nothing in a virtual machine.
    if (spec.rails.Has(rail) && card.is_open())
      place = spec.virtual_machine ? backend::Place{.rate = card.place().rate} : card.place();
    cards.push_back({std::move(place), shards_.Report(rail).port_is_up});
  }
  return {folder, spec.addresses, spec.interface, std::move(cards)};
}

void Containers::ShowDevices() {
  for (const auto& [id, container] : containers_) {
    const ContainerSpec& spec = container.spec;
    const Result<> shown =
        TreeOf(container.folder, spec)
            .Update(container.runner.shard().ReportByRail(id), container.Report().failures);
    if (!shown) spdlog::warn("container {}: {}", spec.name, shown.error().message);
  }
}

Result<std::unique_ptr<EventLoop::Watch>> Containers::Listen(const std::filesystem::path& path,
                                                             ShardRunner& runner, ContainerId id) {
  // Open to any user who can name the folder, which cannot be listed or guessed.
  Result<os::UniqueFd> socket = os::Listen(path, 0666);
  if (!socket) return socket.error();
  std::unique_ptr<EventLoop::Watch> listener = runner.loop().Add(
      std::move(*socket), [this, shard = runner.index(), id] { Accept(*FindOn(shard, id)); });
  if (!listener) return os::SystemFailure("cannot watch a socket");
  return listener;
}

// The placement does not have the container there yet.
ContainerGrant Containers::GrantOf(const ContainerSpec& spec) const {
  ContainerGrant grant = grants_.OfContainer(spec.tenant, spec.name);
  grant.is_confined = spec.confined;
  grant.is_machine = spec.virtual_machine;
  grant.is_direct = grant.is_direct && !grant.is_machine;
  grant.rails = spec.rails;
  return grant;
}

void Containers::GrantOn(ShardRunner& runner, ContainerId id, const ContainerSpec& spec) {
  const TenantId tenant = ffo::TenantIdOf(spec.tenant);
  runner.shard().Grant(id, GrantOf(spec));
  if (!shards_.placement.Has(tenant, runner.index()))
    runner.shard().Grant(tenant, grants_.OfTenant(spec.tenant));
  runner.shard().SetHoldingsElsewhere(tenant, grants_.HeldElsewhere(tenant));
}

Result<ContainerId> Containers::Add(const ContainerSpec& spec, Entry entry,
                                    std::optional<uint32_t> shard) {
  if (containers_.size() >= kMaxContainers) {
    return Failure{fmt::format("this host has {} containers, the limit; stop one", kMaxContainers)};
  }
  const Placement::Resident resident = ResidentOf(spec);
  ShardRunner& runner = shards_[shards_.placement.Choose(resident, shard, Now())];
  if (!shards_.placement.Fits(resident, runner.index())) return Failure{kOnAnotherShard};
  const std::filesystem::path folder =
      (spec.attached ? host_.attachments() : host_.containers()) / spec.id;
  const bool inherited = entry == Entry::kInherited;
  // An attached container has its folder mounted, so that outlives routers.
  const bool makes_folder = !inherited && !spec.attached;
  if (makes_folder && mkdir(folder.c_str(), 0755) != 0)
    return os::SystemFailure("cannot make a folder in " + host_.containers().string());
  const ContainerId id{++last_id_};
  const Result<> shown = inherited ? Result<>() : TreeOf(folder, spec).Write();
  auto listener =
      shown ? Listen(folder / (inherited ? abi::kNextSocketName : abi::kSocketName), runner, id)
            : shown.error();
  if (!listener) {
    if (makes_folder) RemoveFolder(folder, id, shards_.janitor);
    return listener.error();
  }

  Tenant& tenant = tenants_[spec.tenant];
  tenant.id = resident.tenant;
  ++tenant.containers;
  runner.shard().AddContainer(id, tenant.id, spec.addresses);
  GrantOn(runner, id, spec);
  shards_.placement.Add(resident, runner.index());
  runner.port_counters().Add(id, folder);
  spdlog::info("container {} of tenant {} {} at {}", spec.name, spec.tenant,
               entry == Entry::kNew ? "started" : "is coming",
               ffo::FormatAddress(spec.addresses.Primary()));
  Container& container = containers_
                             .emplace(id, Container{spec, id, tenant.id, runner, folder,
                                                    NewMapper(id), std::move(*listener)})
                             .first->second;
  SetHeld(container, entry != Entry::kArriving);
  return id;
}

Result<> Containers::Readdress(ContainerId id, const Addresses& addresses,
                               const std::string& interface) {
  Container& container = containers_.at(id);
  if (container.admission.is_closed) return Failure{"the container is migrating"};
  const uint32_t shard = container.runner.index();
  ContainerSpec spec = container.spec;
  spec.addresses = addresses;
  spec.interface = interface;
  const Placement::Resident resident = ResidentOf(spec);
  if (!shards_.placement.Fits(resident, shard)) return Failure{kOnAnotherShard};
  // First, since a program reads the table when it gets the event.
  RETURN_IF_ERROR(TreeOf(container.folder, spec).WriteGidTables());
  SetHeld(container, false);
  shards_.placement.Remove(ResidentOf(container.spec), shard, /*migrated=*/false, Now());
  shards_.placement.Add(resident, shard);
  container.spec = std::move(spec);
  SetHeld(container, true);
  container.runner.shard().SetAddresses(id, addresses);
  spdlog::info("container {} is now at {}", container.spec.name,
               ffo::FormatAddress(addresses.Primary()));
  return {};
}

void Containers::TakeFromShard(Container& container) {
  while (!container.sessions.empty()) EndSession(container, container.sessions.begin()->first, {});
  ShardRunner& runner = container.runner;
  ended_traffic_[runner.index()] += container.Report().traffic;
  ended_traffic_[runner.index()] -= container.brought;
  runner.shard().RemoveContainer(container.id);
  runner.port_counters().Remove(container.id);
  SetHeld(container, false);
}

void Containers::Remove(ContainerId id) {
  ended_self_reported_ += containers_.at(id).Report().self_reported;
  Container& container = containers_.at(id);
  TakeFromShard(container);
  shards_.placement.Remove(container.Resident(), container.runner.index(),
                           container.admission.is_closed, Now());
  if (!container.spec.attached) RemoveFolder(container.folder, id, shards_.janitor);
  if (Tenant& tenant = tenants_.at(container.spec.tenant); --tenant.containers == 0) {
    if (overlay_) overlay_->Leave(tenant.id);
    tenants_.erase(container.spec.tenant);
  }
  spdlog::info("container {} ended", container.spec.name);
  containers_.erase(id);
}

void Containers::SetHeld(Container& container, bool held) {
  if (std::exchange(container.holds_addresses, held) == held) return;
  const ContainerSpec& spec = container.spec;
  const TenantId tenant = container.tenant;
  for (const std::optional<Gid>& address : {spec.addresses.ipv4, spec.addresses.ipv6}) {
    if (address) held ? directory_.Hold(tenant, *address) : directory_.Release(tenant, *address);
  }
  if (!held && !container.admission.is_closed) return;
  for (ShardRunner* runner : RunnersOf(tenant)) runner->shard().OnDirectoryChanged();
}

void Containers::ProvideNetwork(const ContainerSpec& spec, std::vector<os::UniqueFd> offered,
                                const Overlay::Done& done) {
  Tenant& tenant = tenants_.at(spec.tenant);
  if (tenant.network.empty()) tenant.network = std::move(offered);
  if (overlay_ && spec.vni != 0) {
    overlay_->Join(tenant.id, tenant.network.front().get(), spec.vni, NodesOf(tenant.id), done);
  } else {
    done({});
  }
}

std::vector<int> Containers::NetworkOf(const std::string& tenant) const {
  std::vector<int> descriptors;
  if (const auto found = tenants_.find(tenant); found != tenants_.end())
    std::ranges::transform(found->second.network, std::back_inserter(descriptors),
                           &os::UniqueFd::get);
  return descriptors;
}

Overlay::Nodes Containers::NodesOf(TenantId tenant) const {
  std::vector<NodeId> nodes;
  directory_.ListNodesOf(tenant, nodes);
  return {nodes.begin(), nodes.end()};
}

std::vector<ShardRunner*> Containers::RunnersOf(TenantId tenant) const {
  std::vector<ShardRunner*> runners;
  for (const auto& runner : shards_.all()) {
    if (shards_.placement.Has(tenant, runner->index())) runners.push_back(runner.get());
  }
  return runners;
}

void Containers::GrantTenant(const std::string& name, TenantId tenant) {
  for (ShardRunner* runner : RunnersOf(tenant))
    runner->shard().Grant(tenant, grants_.OfTenant(name));
}

void Containers::OnProfilesChanged(const std::set<TenantId>& tenants) {
  for (const auto& [name, tenant] : tenants_) {
    if (tenants.contains(tenant.id)) GrantTenant(name, tenant.id);
  }
}

void Containers::OnPolicyChanged() {
  for (const auto& [name, tenant] : tenants_) GrantTenant(name, tenant.id);
  for (const auto& [id, container] : containers_)
    container.runner.shard().Grant(id, GrantOf(container.spec));
}

void Containers::OnUsageChanged() {
  for (const auto& [name, tenant] : tenants_) {
    for (ShardRunner* runner : RunnersOf(tenant.id))
      runner->shard().SetHoldingsElsewhere(tenant.id, grants_.HeldElsewhere(tenant.id));
  }
}

void Containers::OnHostsChanged() {
  const std::vector<NodeId> hosts = directory_.hosts();
  if (overlay_) overlay_->SetMembers({hosts.begin(), hosts.end()});
}

void Containers::OnNodesChanged(const std::set<TenantId>& tenants) {
  if (!overlay_ || tenants.empty()) return;
  for (const auto& [name, tenant] : tenants_) {
    if (tenants.contains(tenant.id)) overlay_->SetNodes(tenant.id, NodesOf(tenant.id));
  }
}

records::Usage Containers::Usage() const {
  records::Usage usage;
  for (const auto& [name, tenant] : tenants_) {
    if (!overlay_ || !grants_.HasQuota(name)) continue;
    *usage.add_tenants() =
        ffo::RecordOf(tenant.id, RunnersOf(tenant.id).front()->shard().HoldingsOf(tenant.id));
  }
  return usage;
}

std::vector<std::string> Containers::tenants() const {
  const auto names = std::views::keys(tenants_);
  return {names.begin(), names.end()};
}

std::vector<Gid> Containers::ListCutOffFrom(ContainerId id, std::optional<Gid>& cursor) const {
  constexpr int kAddressesAtOnce = 256;
  const Container& container = containers_.at(id);
  const Rules rules = grants_.OfTenant(container.spec.tenant).rules;
  std::vector<Gid> cut_off;
  for (int i = 0; i < kAddressesAtOnce; ++i) {
    cursor = rules.empty() ? std::nullopt : directory_.NextAddress(container.tenant, *cursor);
    if (!cursor) break;
    Addresses peer = Addresses::Of(*cursor);
    if (const auto other = directory_.OtherAddress(container.tenant, *cursor)) peer.Set(*other);
    if (peer.Primary() == *cursor && !container.spec.addresses.Has(*cursor) &&
        !rules.AllowsAnything(container.spec.addresses, peer)) {
      cut_off.push_back(*cursor);
    }
  }
  return cut_off;
}

std::vector<Traffic> Containers::TrafficByShard() const {
  std::vector<Traffic> totals(shards_.size());
  for (const auto& [shard, traffic] : ended_traffic_) totals[shard] = traffic;
  for (const auto& [id, container] : containers_) {
    totals[container.runner.index()] += container.Report().traffic;
    totals[container.runner.index()] -= container.brought;
  }
  return totals;
}

SelfReported Containers::SumSelfReported() const {
  SelfReported sum = ended_self_reported_;
  for (const auto& [id, container] : containers_) sum += container.Report().self_reported;
  return sum;
}

// Each shard knows what it could have if it wanted everything, so their parts overlap.
TenantReport Containers::ReportOn(const std::string& tenant) const {
  const TenantId id = tenants_.at(tenant).id;
  const Limit whole = grants_.TermsOfTenant(tenant).limit;
  TenantReport total;
  for (ShardRunner* runner : RunnersOf(id)) {
    const TenantReport report = runner->shard().Report(id);
    total.limit.bits = std::min(total.limit.bits + report.limit.bits, whole.bits);
    total.limit.requests = std::min(total.limit.requests + report.limit.requests, whole.requests);
    total.throttled = std::max(total.throttled, report.throttled);
  }
  return total;
}

Containers::Container* Containers::Find(ContainerId id) {
  const auto found = containers_.find(id);
  return found == containers_.end() ? nullptr : &found->second;
}

Containers::Container* Containers::FindOn(uint32_t shard, ContainerId id) {
  for (Container* found : {freeflow::Find(containers_, id), freeflow::Find(twins_, id)}) {
    if (found != nullptr && found->runner.index() == shard) return found;
  }
  return nullptr;
}

void Containers::Accept(Container& container) {
  abi::Reply refusal{.error = EMFILE};
  std::string_view(
      "the router has no free descriptors; stop a container, or raise its `ulimit -Hn`")
      .copy(refusal.reason.data(), refusal.reason.size() - 1);
  os::UniqueFd connection = container.runner.loop().Accept(container.listener->fd(),
                                                           std::as_bytes(std::span(&refusal, 1)));
  if (!connection || container.sessions.size() >= kMaxSessionsPerContainer) return;
  // Programs that return after a migration had their descriptors before.
  if (container.is_barred ||
      (!container.admission.is_closed && IsInReserve(connection.get(), container.sessions.size(),
                                                     container.Report().usage.channels))) {
    refusal = (container.is_barred ? kBarred : kPastDescriptorReserve).ToReply();
    return shards_.janitor.Do(
        [refusal, refused = std::make_shared<os::UniqueFd>(std::move(connection))] {
          os::Refuse(refused->get(), std::as_bytes(std::span(&refusal, 1)));
        });
  }
  const ContextId context{++last_id_};
  const auto end = [&container, context](std::string_view fault) {
    EndSession(container, context, fault);
  };
  auto& sessions = container.runner.switchboard().sessions;
  const auto rename = [&sessions, context](ContextId next) {
    EventSink* session = sessions.extract(context).mapped();
    sessions[next] = session;
  };
  const auto note_refusal = [this, &container](const abi::ReportRefusal& report) {
    refusals_.Add(container.spec.tenant, container.spec.name, report, container.refusals);
  };
  std::unique_ptr<Session> session = Session::Start(
      {container.runner, shards_.janitor, container.mapper, shards_.exports, shards_.keeper,
       container.staging, container.id, context, container.admission, rename, end, note_refusal,
       std::bind_front(&Container::ListObjects, &container), container.spec.virtual_machine},
      std::move(connection));
  if (!session) return;
  sessions[context] = session.get();
  container.sessions[context] = std::move(session);
}

void Containers::EndSession(Container& container, ContextId key, std::string_view fault) {
  if (!fault.empty() && ++container.faults <= kFaultsLoggedPerContainer) {
    spdlog::warn("closed a connection of container {}: {}", container.spec.name, fault);
  }
  container.runner.switchboard().sessions.erase(container.sessions.at(key)->context());
  container.sessions.erase(key);
  if (container.admission.on_news) container.admission.on_news();
}

}  // namespace freeflow::router
