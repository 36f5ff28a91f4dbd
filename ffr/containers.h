// The containers on this host: their names, addresses, folders and sessions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/shard.h"
#include "ffr/admin/host_folder.h"
#include "ffr/event_loop.h"
#include "ffr/janitor.h"
#include "ffr/memory_mapper.h"
#include "ffr/os/result.h"
#include "ffr/peers/membership.h"
#include "ffr/session.h"

namespace freeflow::router {

inline constexpr size_t kMaxContainers = 4096;

struct ContainerSpec {
  std::string id;  // names the folder, and is the container's secret
  std::string name;
  std::string tenant;
  uint32_t address = 0;
  std::string interface;
  bool own_network = false;  // otherwise it shares its address with others like it
};

struct Tenant {
  uint32_t containers = 0;
  // The namespaces of the tenant's IP network, which lasts while the router or a container holds
  // it.
  std::vector<os::UniqueFd> network;
};

class Containers {
 public:
  struct Container {
    ContainerSpec spec;
    ContainerId id;
    std::filesystem::path folder;
    MemoryMapper mapper;
    std::unique_ptr<EventLoop::Watch> listener;
    std::map<ContextId, std::unique_ptr<Session>> sessions;
    uint64_t faults = 0;  // connections ended for breaking the protocol
  };

  Containers(admin::HostFolder host, EventLoop& loop, Shard& shard, Janitor& janitor,
             Membership& membership);
  ~Containers();
  Containers(const Containers&) = delete;
  Containers& operator=(const Containers&) = delete;

  os::Result<const Container*> Add(const ContainerSpec& spec);
  void Remove(const std::string& name);

  // Null unless the tenant has a container.
  Tenant* FindTenant(const std::string& name);
  Session* FindSession(ContextId context);
  const std::map<std::string, Container>& by_name() const { return containers_; }

 private:
  os::MaybeFailure CheckRoomFor(const ContainerSpec& spec) const;
  void Accept(Container& container);
  void EndSession(Container& container, ContextId context, std::string_view fault);

  admin::HostFolder host_;
  EventLoop& loop_;
  Shard& shard_;
  Janitor& janitor_;
  Membership& membership_;
  std::shared_ptr<MappingBudget> mapping_budget_;
  std::map<std::string, Tenant> tenants_;
  std::map<std::string, Container> containers_;
  std::unordered_map<ContextId, Session*> sessions_;
  uint64_t last_id_ = 0;
};

}  // namespace freeflow::router
