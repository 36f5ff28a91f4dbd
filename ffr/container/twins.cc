// The part of Containers that keeps a container's twin on the shard that it moves to.
#include "ffr/container/containers.h"

namespace freeflow::router {

Result<> Containers::AddTwin(ContainerId id, uint32_t shard) {
  const Container& container = containers_.at(id);
  ShardRunner& runner = shards_[shard];
  if (runner.shard().HasContainer(id)) return Failure{"that shard is still freeing its objects"};
  auto listener = Listen(container.folder / abi::kNextSocketName, runner, id);
  if (!listener) return listener.error();
  runner.shard().AddContainer(id, container.tenant, container.spec.addresses);
  GrantOn(runner, id, container.spec);
  twins_.emplace(id, Container{container.spec, id, container.tenant, runner, container.folder,
                               NewMapper(id), std::move(*listener)});
  return {};
}

void Containers::SwapWithTwins(std::span<const ContainerId> ids) {
  for (const ContainerId id : ids) {
    const Container& container = containers_.at(id);
    shards_.placement.Remove(container.Resident(), container.runner.index(), /*migrated=*/false,
                             Now());
  }
  for (const ContainerId id : ids) {
    // Sessions refer to the records, so these stay where they are in memory.
    auto left = containers_.extract(id);
    Container& old = left.mapped();
    Container& container = containers_.insert(twins_.extract(id)).position->second;
    // The policy may have changed since the twin was made.
    GrantOn(container.runner, id, container.spec);
    shards_.placement.Add(container.Resident(), container.runner.index());
    container.runner.port_counters().Add(id, container.folder);
    container.faults = old.faults;
    container.is_barred = old.is_barred;
    container.last_report = old.Report();
    container.brought = container.last_report->traffic;
    ended_traffic_[old.runner.index()] += container.brought;
    ended_traffic_[old.runner.index()] -= std::exchange(old.brought, container.brought);
    rename((container.folder / abi::kNextSocketName).c_str(),
           (container.folder / abi::kSocketName).c_str());
    twins_.insert(std::move(left));
  }
}

void Containers::RemoveTwin(ContainerId id) {
  const auto twin = twins_.find(id);
  if (twin == twins_.end()) return;
  TakeFromShard(twin->second);
  unlink((twin->second.folder / abi::kNextSocketName).c_str());
  twins_.erase(twin);
}

}  // namespace freeflow::router
