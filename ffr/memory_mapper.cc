#include "ffr/memory_mapper.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <optional>

namespace freeflow::router {
namespace {

constexpr Refusal kOverBudget{
    ENOMEM, "the router can map no more of this container; register fewer, larger ranges"};
constexpr Refusal kCannotMap{EACCES, "the router cannot map that file for reading and writing"};

uint64_t PageSize() { return static_cast<uint64_t>(getpagesize()); }
uint64_t RoundDown(uint64_t value, uint64_t unit) { return value / unit * unit; }
uint64_t RoundUp(uint64_t value, uint64_t unit) { return RoundDown(value + unit - 1, unit); }

// Touching a mapping past the end of its file would kill the router, so the file must be one that
// cannot shrink or run out of pages. Asking for the seals first keeps the router from waiting on a
// file system that the container runs.
std::optional<Refusal> CheckExtent(const abi::Extent& extent, std::span<const os::UniqueFd> files) {
  if (extent.file >= files.size())
    return Refusal{EBADF, "an extent names a file that was not sent"};
  const int fd = files[extent.file].get();
  const int seals = fcntl(fd, F_GET_SEALS);
  struct statfs file_system{};
  struct stat file{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(fd, &file_system) != 0 ||
      file_system.f_type != TMPFS_MAGIC || fstat(fd, &file) != 0) {
    return Refusal{EINVAL, "shared memory must be a memfd with F_SEAL_SHRINK"};
  }
  // A window may exist already, but the container must show that it can write the file itself.
  if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR) return kCannotMap;
  const auto size = static_cast<uint64_t>(file.st_size);
  if (extent.length == 0 || extent.offset > size || extent.length > size - extent.offset ||
      extent.length > kContainerMappedBytes) {
    return Refusal{EINVAL, "an extent is empty, too long, or reaches past the end of its file"};
  }
  return std::nullopt;
}

bool MapAt(std::byte* address, uint64_t size, int file, uint64_t offset) {
  if (mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
           static_cast<off_t>(offset)) == MAP_FAILED) {
    return false;
  }
  madvise(address, size, MADV_DONTDUMP);  // tenants' data stays out of the router's core files
  return true;
}

}  // namespace

// A range of the router's address space, charged to two budgets.
class MemoryMapper::Mapping {
 public:
  Mapping(std::array<std::shared_ptr<MappingBudget>, 2> budgets, uint64_t size, int64_t count)
      : budgets_(std::move(budgets)), size_(size), count_(count) {
    if (!Charge(1)) return;
    void* address =
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address != MAP_FAILED) data_ = static_cast<std::byte*>(address);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (data_ != nullptr) munmap(data_, size_);
    Charge(-1);
  }

  std::byte* data() const { return data_; }

 private:
  bool Charge(int64_t sign) {
    bool within = true;
    for (const auto& budget : budgets_) {
      within &= (budget->mappings -= sign * count_) >= 0;
      within &= (budget->bytes -= sign * static_cast<int64_t>(size_)) >= 0;
    }
    return within;
  }

  std::array<std::shared_ptr<MappingBudget>, 2> budgets_;
  uint64_t size_;
  int64_t count_;
  std::byte* data_ = nullptr;
};

MemoryMapper::MemoryMapper(Janitor& janitor, std::shared_ptr<MappingBudget> router_budget)
    : janitor_(janitor),
      router_budget_(std::move(router_budget)),
      own_budget_(std::make_shared<MappingBudget>(kContainerMappings, kContainerMappedBytes)) {}

std::variant<SharedMemory, Refusal> MemoryMapper::Map(std::span<const abi::Extent> extents,
                                                      std::span<const os::UniqueFd> files) {
  for (const abi::Extent& extent : extents) {
    if (const auto refusal = CheckExtent(extent, files)) return *refusal;
  }
  if (extents.empty()) return SharedMemory{};
  if (extents.size() > 1) return MapJoined(extents, files);
  return MapThroughWindow(extents[0], files[extents[0].file].get());
}

std::shared_ptr<MemoryMapper::Mapping> MemoryMapper::Reserve(uint64_t size_bytes,
                                                             int64_t mappings) {
  auto mapping =
      std::make_unique<Mapping>(std::array{router_budget_, own_budget_}, size_bytes, mappings);
  if (mapping->data() == nullptr) return nullptr;
  return {mapping.release(), [&janitor = janitor_](Mapping* unused) {
            janitor.Discard(std::unique_ptr<Mapping>(unused));
          }};
}

std::variant<SharedMemory, Refusal> MemoryMapper::MapThroughWindow(const abi::Extent& extent,
                                                                   int file) {
  struct stat identity{};
  fstat(file, &identity);
  const uint64_t from = RoundDown(extent.offset, kWindowBytes);
  const uint64_t to = RoundUp(extent.offset + extent.length, kWindowBytes);
  const WindowKey key{identity.st_dev, identity.st_ino, from, to};

  const auto found = windows_.find(key);
  std::shared_ptr<Mapping> window = found == windows_.end() ? nullptr : found->second.lock();
  if (!window) {
    window = Reserve(to - from, 1);
    if (!window) return kOverBudget;
    if (!MapAt(window->data(), to - from, file, from)) return kCannotMap;
    std::erase_if(windows_, [](const auto& entry) { return entry.second.expired(); });
    windows_[key] = window;
  }
  return SharedMemory{window->data() + (extent.offset - from), extent.length, window};
}

std::variant<SharedMemory, Refusal> MemoryMapper::MapJoined(std::span<const abi::Extent> extents,
                                                            std::span<const os::UniqueFd> files) {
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
  std::shared_ptr<Mapping> joined =
      Reserve(RoundUp(lead + length, page), static_cast<int64_t>(extents.size()));
  if (!joined) return kOverBudget;

  std::byte* next = joined->data();
  for (const abi::Extent& extent : extents) {
    const uint64_t from = RoundDown(extent.offset, page);
    const uint64_t size = RoundUp(extent.offset + extent.length, page) - from;
    if (!MapAt(next, size, files[extent.file].get(), from)) return kCannotMap;
    next += size;
  }
  return SharedMemory{joined->data() + lead, length, joined};
}

}  // namespace freeflow::router
