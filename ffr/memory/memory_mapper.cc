#include "ffr/memory/memory_mapper.h"

#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <vector>

namespace freeflow::router {
namespace {

// The file of a process's moved pages is larger than its address space.
constexpr uint64_t kLeastArenaBytes = uint64_t{1} << 47;

constexpr Refusal kOverBudget{
    ENOMEM, "the router can map no more of this container; register fewer, larger ranges"};
constexpr Refusal kCannotMap{EACCES, "the router cannot map that memory with that access"};

constexpr Refusal kUnguarded{
    EOPNOTSUPP,
    "the soft NIC maps a file in memory only if it is open for writing, and "
    "the libffl.so of 0.1.0 cannot relay another; start the program again"};

uint64_t RoundDown(uint64_t value, uint64_t unit) { return value / unit * unit; }
uint64_t RoundUp(uint64_t value, uint64_t unit) { return RoundDown(value + unit - 1, unit); }

// Tenants' data stays out of the router's core files. False unless the range is whole pages.
bool KeepOutOfDumps(void* address, uint64_t size) {
  return madvise(address, size, MADV_DONTDUMP) == 0;
}

// At `address`, or anywhere if that is null. Empty if it fails.
std::span<std::byte> MapFile(std::byte* address, uint64_t size, const MemorySource& source,
                             uint64_t offset) {
  void* mapped = mmap(address, size, PROT_READ | (source.identity.writable ? PROT_WRITE : 0),
                      MAP_SHARED | MAP_NORESERVE | (address == nullptr ? 0 : MAP_FIXED),
                      source.file, static_cast<off_t>(offset));
  if (mapped == MAP_FAILED) return {};
  KeepOutOfDumps(mapped, size);
  return {static_cast<std::byte*>(mapped), size};
}

std::span<std::byte> AttachSegment(const MemorySource& source) {
  void* mapped = shmat(static_cast<int>(source.identity.inode), nullptr,
                       source.identity.writable ? 0 : SHM_RDONLY);
  if (mapped == MAP_FAILED) return {};
  // Its id is safe from reuse only now. The size shows that it is still the one that was inspected.
  shmid_ds segment{};
  const bool same = shmctl(static_cast<int>(source.identity.inode), IPC_STAT, &segment) == 0 &&
                    segment.shm_segsz == source.size_bytes;
  // Nothing says whether a segment is on huge pages, but its mapping then cannot be split.
  for (const uint64_t page : {PageSize(), uint64_t{2} << 20, uint64_t{1} << 30}) {
    const uint64_t size = RoundUp(source.size_bytes, page);
    if (same && KeepOutOfDumps(mapped, size)) return {static_cast<std::byte*>(mapped), size};
  }
  shmdt(mapped);
  return {};
}

bool IsJoinable(const MemorySource& source) {
  return source.file >= 0 && source.page_bytes == PageSize();
}

}  // namespace

MemoryMapper::MemoryMapper(Janitor& janitor, std::shared_ptr<MappingBudget> router_budget,
                           std::shared_ptr<HoleGuard> hole_guard,
                           std::function<void()> on_too_many_holes)
    : janitor_(janitor),
      router_budget_(std::move(router_budget)),
      own_budget_(std::make_shared<MappingBudget>(kContainerMappings, kContainerMappedBytes)),
      hole_guard_(std::move(hole_guard)),
      hole_allowance_(std::make_shared<HoleGuard::Allowance>(std::move(on_too_many_holes))) {}

bool MemoryMapper::WatchHoles(Mapping& mapping, std::span<std::byte> part,
                              const MemorySource& source) {
  return !hole_guard_ || !source.can_have_holes ||
         mapping.hole_watches.emplace_back(hole_guard_->Watch(part, hole_allowance_)) != nullptr;
}

Result<SharedMemory, Refusal> MemoryMapper::Map(std::span<const abi::Extent> extents,
                                                std::span<const os::UniqueFd> files,
                                                const MemoryRequest& request) {
  std::vector<MemorySource> sources;
  for (const abi::Extent& extent : extents) {
    const auto inspected = InspectSource(extent, files, request);
    if (!inspected) return inspected.error();
    const MemorySource& source = sources.emplace_back(*inspected);
    const uint64_t size = RoundUp(source.size_bytes, source.page_bytes);
    if (extent.length == 0 || extent.offset > size || extent.length > size - extent.offset ||
        extent.length > kContainerMappedBytes) {
      return Refusal{request.use == MemoryUse::kRing ? EINVAL : EFAULT,
                     "that memory is empty, too long, or reaches past the end of its file"};
    }
  }
  if (extents.empty()) return SharedMemory{};
  if (extents.size() != 1) return MapJoined(extents, sources, request.is_pinned);
  auto mapped = MapThroughWindow(extents[0], sources[0], request.is_pinned);
  if (mapped && request.recent_mapping != nullptr && sources[0].size_bytes >= kLeastArenaBytes)
    *request.recent_mapping = mapped->mapping;
  return mapped;
}

std::shared_ptr<Mapping> MemoryMapper::Charge(uint64_t size_bytes, int64_t mappings) {
  const int64_t own_left = own_budget_->mappings - mappings;
  const int64_t reserve = kContainerMappings - own_left > kFewMappings ? kReservedMappings : 0;
  const int64_t bytes_left = std::min<int64_t>(own_budget_->bytes, router_budget_->bytes);
  if (own_left < 0 || router_budget_->mappings - mappings < reserve ||
      size_bytes > static_cast<uint64_t>(bytes_left)) {
    return nullptr;
  }
  return {new Mapping({router_budget_, own_budget_}, size_bytes, mappings),
          [&janitor = janitor_](Mapping* unused) {
            janitor.Discard(std::unique_ptr<Mapping>(unused));
          }};
}

Result<SharedMemory, Refusal> MemoryMapper::MapThroughWindow(const abi::Extent& extent,
                                                             const MemorySource& source,
                                                             bool is_pinned) {
  // A segment can only be attached whole, and a file of huge pages grows to fit its mappings.
  const bool whole = source.file < 0;
  const uint64_t unit = IsJoinable(source) ? kWindowBytes : source.page_bytes;
  const uint64_t from = whole ? 0 : RoundDown(extent.offset, unit);
  const uint64_t to = RoundUp(whole ? source.size_bytes : extent.offset + extent.length, unit);
  const WindowKey key{source.identity, from, to};

  const auto found = windows_.find(key);
  std::shared_ptr<Mapping> window = found == windows_.end() ? nullptr : found->second.lock();
  if (!window || IsLost(window->loss())) {
    window = Charge(to - from, 1);
    if (!window) return kOverBudget;
    if (!window->Own(whole ? AttachSegment(source) : MapFile(nullptr, to - from, source, from),
                     source.can_be_lost)) {
      return kCannotMap;
    }
    if (!WatchHoles(*window, {window->data(), to - from}, source) && !is_pinned) return kUnguarded;
    if (windows_.size() >= next_sweep_size_) {
      std::erase_if(windows_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_size_ = 2 * windows_.size();
    }
    windows_[key] = window;
  }
  return SharedMemory{window->data() + (extent.offset - from), extent.length, window,
                      window->loss()};
}

Result<SharedMemory, Refusal> MemoryMapper::MapJoined(std::span<const abi::Extent> extents,
                                                      std::span<const MemorySource> sources,
                                                      bool is_pinned) {
  if (!std::ranges::all_of(sources, IsJoinable)) {
    return Refusal{EOPNOTSUPP,
                   "a region in a SysV segment or shared huge pages cannot reach into other "
                   "memory; register it in parts"};
  }
  const uint64_t page = PageSize();
  uint64_t length = 0;
  for (const abi::Extent& extent : extents) {
    if ((&extent != &extents.front() && extent.offset % page != 0) ||
        (&extent != &extents.back() && (extent.offset + extent.length) % page != 0)) {
      return Refusal{EINVAL, "extents must meet on page boundaries"};
    }
    length += extent.length;
  }
  const uint64_t lead = extents.front().offset % page;
  const std::shared_ptr<Mapping> joined =
      Reserve(PageUp(lead + length), std::ssize(extents),
              std::ranges::any_of(sources, &MemorySource::can_be_lost));
  if (!joined) return kOverBudget;
  uint64_t position = lead;
  for (size_t i = 0; i < extents.size(); position += extents[i++].length)
    RETURN_IF_ERROR(Place(*joined, PageDown(position), extents[i], sources[i], is_pinned));
  return SharedMemory{joined->data() + lead, length, joined, joined->loss()};
}

std::shared_ptr<Mapping> MemoryMapper::Reserve(uint64_t size_bytes, int64_t extents,
                                               bool can_be_lost) {
  std::shared_ptr<Mapping> room = Charge(size_bytes, extents);
  if (!room) return nullptr;
  void* address =
      mmap(nullptr, size_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  room->Own({static_cast<std::byte*>(address), size_bytes}, can_be_lost);
  return room;
}

Verdict MemoryMapper::Place(Mapping& room, uint64_t position, const abi::Extent& extent,
                            const MemorySource& source, bool is_pinned) {
  const uint64_t from = PageDown(extent.offset);
  const std::span<std::byte> part =
      MapFile(room.data() + position, PageUp(extent.offset + extent.length) - from, source, from);
  if (part.empty()) return kCannotMap;
  return WatchHoles(room, part, source) || is_pinned ? Verdict() : kUnguarded;
}

std::shared_ptr<PageRuns> MemoryMapper::NewRuns(uint32_t count, std::shared_ptr<void> mapping) {
  if (count > *runs_left_) return nullptr;
  *runs_left_ -= count;
  std::shared_ptr<PageRuns> runs(new PageRuns, [&janitor = janitor_, left = runs_left_, count,
                                                mapping = std::move(mapping)](PageRuns* unused) {
    *left += count;
    janitor.Discard(std::unique_ptr<PageRuns>(unused));
  });
  runs->Reserve(count);
  return runs;
}

}  // namespace freeflow::router
