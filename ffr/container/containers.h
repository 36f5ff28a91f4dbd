// The containers on this host: their names, addresses, folders and sessions.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/types/result.h"
#include "ffo/base/host/host_folder.h"
#include "ffo/client/policy_grants.h"
#include "ffr/cluster/directory.h"
#include "ffr/container/container_spec.h"
#include "ffr/container/refusals.h"
#include "ffr/container/session.h"
#include "ffr/loop/event_loop.h"
#include "ffr/loop/janitor.h"
#include "ffr/memory/memory_mapper.h"
#include "ffr/overlay/overlay.h"
#include "ffr/shard/shards.h"
#include "ffr/sysfs/device_tree.h"

namespace freeflow::router {

inline constexpr size_t kMaxContainers = 4096;

class Containers {
 public:
  struct Container {
    ContainerSpec spec;
    ContainerId id;
    TenantId tenant;
    ShardRunner& runner;
    std::filesystem::path folder;
    MemoryMapper mapper;
    std::unique_ptr<EventLoop::Watch> listener;
    std::map<ContextId, std::unique_ptr<Session>> sessions;
    uint64_t faults = 0;  // connections ended for breaking the protocol
    Admission admission;
    bool holds_addresses = false;
    bool is_barred = false;  // from opening a device, since it has spent its allowance of holes
    Traffic brought;         // from other hosts
    std::shared_ptr<StagingBudget> staging = std::make_shared<StagingBudget>();
    RefusalCounts refusals;

    std::optional<ContainerReport> last_report;  // of the shard that it is leaving

    ContainerReport Report() const {
      return last_report ? *last_report : runner.shard().Report(id);
    }
    Placement::Resident Resident() const;
    abi::ObjectList ListObjects(const abi::ObjectId& from) const;
  };

  enum class Entry : uint8_t {
    kNew,
    kArriving,   // its addresses are still another host's
    kInherited,  // its folder is still another router's
  };

  Containers(admin::HostFolder host, EventLoop& loop, Shards& shards, Directory& directory,
             const ffo::PolicyGrants& grants);
  ~Containers();
  Containers(const Containers&) = delete;
  Containers& operator=(const Containers&) = delete;

  // The host's folder is this router's from now on. What an earlier one has left there goes,
  // unless this one has inherited it.
  void OwnFolder();

  Result<ContainerId> Add(const ContainerSpec& spec, Entry entry = Entry::kNew,
                          std::optional<uint32_t> shard = std::nullopt);
  void SetHeld(Container& container, bool held);
  Result<> Readdress(ContainerId id, const Addresses& addresses, const std::string& interface);
  void Remove(ContainerId id);

  // A container that moves to another shard has a twin there meanwhile, with the same id and
  // folder.
  Result<> AddTwin(ContainerId id, uint32_t shard);
  // The containers, which have the same addresses, and their twins change places.
  void SwapWithTwins(std::span<const ContainerId> ids);
  void RemoveTwin(ContainerId id);
  bool HasTwin(ContainerId id) const { return twins_.contains(id); }

  // After Add(): the tenant takes `offered` unless it has a network, and that is joined to the
  // other hosts'. `done` may be called before this returns.
  void ProvideNetwork(const ContainerSpec& spec, std::vector<os::UniqueFd> offered,
                      const Overlay::Done& done);
  // Its namespaces; none if it has no network.
  std::vector<int> NetworkOf(const std::string& tenant) const;
  uint32_t mtu() const { return overlay_ ? overlay_->mtu() : 1500; }

  // Brings each container's sysfs tree in line with the cards that are open.
  void ShowDevices();
  // The grants, or the directory, have changed.
  void OnPolicyChanged();
  void OnProfilesChanged(const std::set<TenantId>& tenants);
  void OnUsageChanged();
  void OnHostsChanged();
  void OnNodesChanged(const std::set<TenantId>& tenants);
  // Of the tenants that have a quota.
  records::Usage Usage() const;

  std::vector<std::string> tenants() const;
  // Goes through some of the tenant's addresses above `cursor`, which it advances, or resets after
  // the last. Returns the first address of each container that the rules keep from this one
  // altogether.
  std::vector<Gid> ListCutOffFrom(ContainerId id, std::optional<Gid>& cursor) const;

  // Of all that have run here, since the router started.
  std::vector<Traffic> TrafficByShard() const;
  SelfReported SumSelfReported() const;
  // Of a tenant that has a container here.
  TenantReport ReportOn(const std::string& tenant) const;

  const RefusalLog& refusals() const { return refusals_; }

  // `key` is the session's in its container.
  static void EndSession(Container& container, ContextId key, std::string_view fault);
  ContextId NewContextId() { return ContextId{++last_id_}; }
  // Null once it has been removed.
  Container* Find(ContainerId id);
  // The same, or its twin, whichever is on that shard.
  Container* FindOn(uint32_t shard, ContainerId id);
  const std::map<ContainerId, Container>& all() const { return containers_; }

 private:
  struct Tenant {
    TenantId id{};
    uint32_t containers = 0;
    // The namespaces of its IP network, which lasts while the router or a container holds it.
    std::vector<os::UniqueFd> network;
  };

  Overlay::Nodes NodesOf(TenantId tenant) const;
  std::vector<ShardRunner*> RunnersOf(TenantId tenant) const;
  DeviceTree TreeOf(const std::filesystem::path& folder, const ContainerSpec& spec) const;
  MemoryMapper NewMapper(ContainerId id);
  Result<std::unique_ptr<EventLoop::Watch>> Listen(const std::filesystem::path& path,
                                                   ShardRunner& runner, ContainerId id);
  ContainerGrant GrantOf(const ContainerSpec& spec) const;
  void GrantTenant(const std::string& name, TenantId tenant);
  void GrantOn(ShardRunner& runner, ContainerId id, const ContainerSpec& spec);
  void TakeFromShard(Container& container);
  // On the container's shard's thread.
  void Accept(Container& container);

  admin::HostFolder host_;
  EventLoop& loop_;
  Shards& shards_;
  Directory& directory_;
  const ffo::PolicyGrants& grants_;
  std::optional<Overlay> overlay_;  // in a cluster
  std::shared_ptr<MappingBudget> mapping_budget_;
  std::shared_ptr<HoleGuard> hole_guard_;
  std::map<std::string, Tenant> tenants_;
  std::map<ContainerId, Container> containers_;
  std::map<ContainerId, Container> twins_;
  std::atomic<uint64_t> last_id_ = 0;
  bool owns_folder_ = false;
  std::map<uint32_t, Traffic> ended_traffic_;  // by shard
  SelfReported ended_self_reported_;
  RefusalLog refusals_;
};

}  // namespace freeflow::router
