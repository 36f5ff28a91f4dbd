#include "ffl/direct/export_file.h"

#include <sys/mman.h>

#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl::direct {
namespace {

constexpr const char* kFileName = "freeflow-export";
constexpr uint32_t kFirstPlace = abi::RoundUp(sizeof(abi::ExportHeader), kPageSize);

}  // namespace

std::byte* MapExport(int fd, std::byte* at) {
  const int64_t address =
      Syscall(SYS_mmap, at, abi::kExportBytes, PROT_READ | PROT_WRITE,
              MAP_SHARED | MAP_NORESERVE | (at == nullptr ? 0 : MAP_FIXED), fd, 0);
  if (address < 0) return nullptr;
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP})
    Syscall(SYS_madvise, address, abi::kExportBytes, advice);
  return PointerTo<std::byte>(address);
}

ExportFile::~ExportFile() {
  if (data_ != nullptr) Syscall(SYS_munmap, data_, abi::kExportBytes);
}

bool ExportFile::Open() {
  const int fd = CreateMemoryFile(kFileName, abi::kExportBytes);
  if (fd < 0) return false;
  file_.Adopt(fd);
  data_ = MapExport(file_.get());
  return data_ != nullptr;
}

// The header is left empty.
bool ExportFile::Renew() {
  const int fd = CreateMemoryFile(kFileName, abi::kExportBytes);
  if (fd < 0) return false;
  const auto copy = [&](const auto& block) {
    return Uninterrupted(SYS_pwrite64, fd, data_ + block.first, block.second, block.first) ==
           block.second;
  };
  if (!std::ranges::all_of(blocks_, copy) || MapExport(fd, data_) == nullptr) {
    Syscall(SYS_close, fd);
    return false;
  }
  file_.Adopt(fd);
  return true;
}

// Places are used in turn, since a peer may touch a block for a moment after it has been freed.
uint32_t ExportFile::Allocate(uint64_t bytes) {
  const uint64_t length = PageUp(bytes);
  for (uint32_t place : {std::max(next_place_, kFirstPlace), kFirstPlace}) {
    auto next = blocks_.lower_bound(place);
    for (; next != blocks_.end() && place + length > next->first; ++next)
      place = next->first + next->second;
    if (place + length > abi::kExportBytes) continue;
    PunchHole(fd(), place, length);
    if (!FillHoles(fd(), place, length)) return 0;
    blocks_[place] = length;
    next_place_ = place + length;
    return place;
  }
  return 0;
}

void ExportFile::Free(uint32_t place) {
  if (const auto block = blocks_.extract(place)) PunchHole(fd(), place, block.mapped());
}

}  // namespace freeflow::ffl::direct
