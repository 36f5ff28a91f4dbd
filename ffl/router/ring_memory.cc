#include "ffl/router/ring_memory.h"

#include <algorithm>
#include <iterator>

namespace freeflow::ffl {
namespace {

constexpr uint64_t kFileBytes = uint64_t{1} << 40;
constexpr uint64_t kChunkBytes = uint64_t{16} << 20;

}  // namespace

RingMemory::~RingMemory() {
  for (const auto& [offset, chunk] : chunks_) Syscall(SYS_munmap, chunk.data, chunk.length);
}

int RingMemory::Open() {
  const int fd = CreateMemoryFile("freeflow-rings", 0);
  if (fd < 0) return -fd;
  file_.Adopt(fd);
  return 0;
}

std::optional<RingMemory::Block> RingMemory::Allocate(uint64_t length) {
  length = PageUp(length);
  if (gaps_by_size_.lower_bound({length, 0}) == gaps_by_size_.end() && !AddChunk(length)) {
    return std::nullopt;
  }
  const auto [gap_length, offset] = *gaps_by_size_.lower_bound({length, 0});
  if (!FillHoles(file_.get(), offset, length)) return std::nullopt;
  RemoveGap(offset, gap_length);
  if (gap_length != length) AddGap(offset + length, gap_length - length);
  const Block& chunk = std::prev(chunks_.upper_bound(offset))->second;
  return Block{chunk.data + (offset - chunk.offset), offset, length};
}

void RingMemory::Free(const Block& block) {
  if (block.length == 0) return;
  PunchHole(file_.get(), block.offset, block.length);
  uint64_t start = block.offset;
  uint64_t end = start + block.length;
  // Gaps join, but not across chunks, which are mapped apart.
  if (const auto after = gaps_.find(end); after != gaps_.end() && !chunks_.contains(end)) {
    end += after->second;
    RemoveGap(after->first, after->second);
  }
  if (const auto next = gaps_.lower_bound(start);
      next != gaps_.begin() && !chunks_.contains(start)) {
    const auto [offset, length] = *std::prev(next);
    if (offset + length == start) {
      start = offset;
      RemoveGap(offset, length);
    }
  }
  AddGap(start, end - start);
}

bool RingMemory::FillAgain() const {
  uint64_t start = 0;
  for (const auto& [offset, length] : gaps_) {
    if (offset != start && !FillHoles(file_.get(), start, offset - start)) return false;
    start = offset + length;
  }
  return start == end_ || FillHoles(file_.get(), start, end_ - start);
}

bool RingMemory::AddChunk(uint64_t least_length) {
  const uint64_t length = std::max(least_length, kChunkBytes);
  // No longer than it must be, since CRIU walks all of it.
  if (length > kFileBytes - end_ || ResizeMemoryFile(file_.get(), end_ + length) != 0) return false;
  const int64_t address =
      Syscall(SYS_mmap, nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), end_);
  if (address < 0) return false;
  chunks_[end_] = {PointerTo<std::byte>(address), end_, length};
  AddGap(end_, length);
  end_ += length;
  return true;
}

void RingMemory::AddGap(uint64_t offset, uint64_t length) {
  gaps_[offset] = length;
  gaps_by_size_.emplace(length, offset);
}

void RingMemory::RemoveGap(uint64_t offset, uint64_t length) {
  gaps_.erase(offset);
  gaps_by_size_.erase({length, offset});
}

}  // namespace freeflow::ffl
