// Maps a container's shared memory into the router.
//
// The kernel allows the router about 65,000 mappings for all containers together. So it maps large
// windows of each file, which many regions and rings share, and counts them against a budget.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <variant>

#include "core/abi/control.h"
#include "core/host/refusal.h"
#include "core/host/shared_memory.h"
#include "ffo/base/os/unique_fd.h"
#include "ffr/loop/janitor.h"
#include "ffr/memory/hole_guard.h"
#include "ffr/memory/mapping.h"
#include "ffr/memory/memory_source.h"

namespace freeflow::router {

inline constexpr int64_t kRouterMappings = 48'000;
inline constexpr int64_t kRouterMappedBytes = int64_t{96} << 40;
inline constexpr int64_t kContainerMappings = 9216;
inline constexpr int64_t kContainerMappedBytes = int64_t{4} << 40;
// Of a virtual machine's pages. Each costs the router 16 bytes.
inline constexpr int64_t kContainerRuns = int64_t{1} << 22;
// The router's last mappings are only for containers that have few.
inline constexpr int64_t kReservedMappings = 16'384;
inline constexpr int64_t kFewMappings = 64;

class MemoryMapper {
 public:
  static constexpr uint64_t kWindowBytes = uint64_t{256} << 20;

  // `janitor` outlives all memory that this returns; the mapper itself need not.
  MemoryMapper(Janitor& janitor, std::shared_ptr<MappingBudget> router_budget,
               std::shared_ptr<HoleGuard> hole_guard = nullptr,
               std::function<void()> on_too_many_holes = {});

  // The extents, end to end. No extents give empty memory.
  Result<SharedMemory, Refusal> Map(std::span<const abi::Extent> extents,
                                    std::span<const os::UniqueFd> files,
                                    const MemoryRequest& request);

  // Room in which Place() lays that many extents end to end. Null if it is over budget.
  std::shared_ptr<Mapping> Reserve(uint64_t size_bytes, int64_t extents, bool can_be_lost = false);
  // Maps the extent's whole pages, from `position` on.
  Verdict Place(Mapping& room, uint64_t position, const abi::Extent& extent,
                const MemorySource& source, bool is_pinned);
  // An empty list with room for `count` runs in `mapping`. Null if it is over budget.
  std::shared_ptr<PageRuns> NewRuns(uint32_t count, std::shared_ptr<void> mapping);

 private:
  using WindowKey = std::tuple<MemorySource::Identity, uint64_t, uint64_t>;  // from, to

  // Null if it is over budget.
  std::shared_ptr<Mapping> Charge(uint64_t size_bytes, int64_t mappings);
  Result<SharedMemory, Refusal> MapThroughWindow(const abi::Extent& extent,
                                                 const MemorySource& source, bool is_pinned);
  Result<SharedMemory, Refusal> MapJoined(std::span<const abi::Extent> extents,
                                          std::span<const MemorySource> sources, bool is_pinned);
  // False if a fault on a hole there could be charged to the router unseen.
  bool WatchHoles(Mapping& mapping, std::span<std::byte> part, const MemorySource& source);

  Janitor& janitor_;
  std::shared_ptr<MappingBudget> router_budget_;
  std::shared_ptr<MappingBudget> own_budget_;
  std::shared_ptr<std::atomic<int64_t>> runs_left_ =
      std::make_shared<std::atomic<int64_t>>(kContainerRuns);
  std::shared_ptr<HoleGuard> hole_guard_;
  std::shared_ptr<HoleGuard::Allowance> hole_allowance_;
  std::map<WindowKey, std::weak_ptr<Mapping>> windows_;
  size_t next_sweep_size_ = 0;  // at which the windows that have gone are erased
};

}  // namespace freeflow::router
