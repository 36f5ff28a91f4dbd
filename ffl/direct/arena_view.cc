#include "ffl/direct/arena_view.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "ffl/memory/arena/arena.h"

namespace freeflow::ffl::direct {
namespace {

constexpr uint64_t kWindowBytes = uint64_t{256} << 20;
// A peer's table can say anything, and must not use up this process's mappings or addresses.
constexpr size_t kMostWindows = 256;
constexpr uint64_t kMostMappedBytes = uint64_t{1} << 40;
constexpr int kReserve = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void Unmap(std::byte* data, uint64_t length) {
  Syscall(SYS_mmap, data, length, PROT_NONE, kReserve | MAP_FIXED, -1, 0);
  arena_views.Remove(reinterpret_cast<uintptr_t>(data));
  Syscall(SYS_munmap, data - kPageSize, length + 2 * kPageSize);
}

}  // namespace

ArenaView::ArenaView(int fd) {
  file_.Adopt(fd);
  struct stat status{};
  Syscall(SYS_fstat, file_.get(), &status);
  file_bytes_ = PageDown(status.st_size);
  is_own_ = sharing.arena.load()->identity() == FileIdentity{status.st_dev, status.st_ino};
}

ArenaView::~ArenaView() {
  for (const auto& [range, data] : windows_) Unmap(data, range.second);
}

std::byte* ArenaView::Map(uint64_t origin, uint64_t length) const {
  const int64_t room =
      Syscall(SYS_mmap, nullptr, length + 2 * kPageSize, PROT_NONE, kReserve, -1, 0);
  if (room < 0) return nullptr;
  std::byte* data = PointerTo<std::byte>(room + kPageSize);
  if ((is_own_ && !arena_views.Add(room + kPageSize)) ||
      Syscall(SYS_mmap, data, length, PROT_READ | PROT_WRITE,
              MAP_SHARED | MAP_NORESERVE | MAP_FIXED, file_.get(), origin) < 0) {
    Unmap(data, length);
    return nullptr;
  }
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP})
    Syscall(SYS_madvise, data, length, advice);
  return data;
}

Window ArenaView::WindowFor(uint64_t origin, uint64_t bytes) {
  if (origin >= file_bytes_ || bytes > file_bytes_ - origin) return {};
  const uint64_t from = origin / kWindowBytes * kWindowBytes;
  const uint64_t to = (origin + bytes + kWindowBytes - 1) / kWindowBytes * kWindowBytes;
  const uint64_t length = std::min(to, file_bytes_) - from;
  const std::scoped_lock lock(mutex_);
  auto found = windows_.find({from, length});
  if (found == windows_.end()) {
    if (windows_.size() == kMostWindows || length > kMostMappedBytes - mapped_bytes_) return {};
    std::byte* data = Map(from, length);
    if (data == nullptr) return {};
    mapped_bytes_ += length;
    found = windows_.emplace(std::pair(from, length), data).first;
  }
  return {from, length, found->second};
}

}  // namespace freeflow::ffl::direct
