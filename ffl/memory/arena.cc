#include "ffl/memory/arena.h"

#include <sys/stat.h>

#include <algorithm>

#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {
namespace {

constexpr uint64_t kMaxGenerations = 1024;

Range InGeneration(Range addresses, uint64_t generation) {
  return {addresses.start + generation * kAddressSpaceEnd,
          addresses.end + generation * kAddressSpaceEnd};
}

// Keeps the parts that map those offsets. Returns their length.
uint64_t KeepOffsets(std::vector<PageMove>& moves, Range offsets) {
  uint64_t length = 0;
  for (PageMove& move : moves) {
    const uint64_t start = std::max(move.offset, offsets.start);
    const uint64_t end = std::min(move.offset + move.length, offsets.end);
    move = {move.address + (start - move.offset), start < end ? end - start : 0, move.protection,
            start};
    length += move.length;
  }
  std::erase_if(moves, [](const PageMove& move) { return move.length == 0; });
  return length;
}

}  // namespace

int Arena::Open() {
  if (file_) return 0;
  const int fd = CreateMemoryFile("freeflow-registered", kMaxGenerations * kAddressSpaceEnd);
  if (fd < 0) return -fd;
  struct stat status{};
  Syscall(SYS_fstat, fd, &status);
  identity_ = {status.st_dev, status.st_ino};
  file_.Adopt(fd);
  return 0;
}

bool Arena::MayContain(Range addresses) const {
  if (remapped_ && !empty()) return true;
  for (uint64_t generation = 0; generation < generations_; ++generation) {
    if (counts_.Overlaps(InGeneration(addresses, generation))) return true;
  }
  return false;
}

std::optional<uint64_t> Arena::FindPlace(Range addresses) {
  for (uint64_t generation = 0; generation < kMaxGenerations; ++generation) {
    const Range offsets = InGeneration(addresses, generation);
    if (counts_.Overlaps(offsets)) continue;
    generations_ = std::max(generations_, generation + 1);
    return offsets.start;
  }
  return std::nullopt;
}

void Arena::Release(Range offsets) {
  for (const Range& unheld : counts_.Release(offsets)) Retire(unheld);
}

std::optional<std::vector<PageMove>> Arena::MappedIn(Range addresses) const {
  const std::optional<std::vector<Mapping>> mappings = MappingsIn(addresses.start, addresses.end);
  if (!mappings) return std::nullopt;
  std::vector<PageMove> moves;
  for (const Mapping& mapping : *mappings) {
    if (!Contains(mapping)) continue;
    moves.push_back({mapping.start, mapping.length(), mapping.protection, mapping.offset});
  }
  return moves;
}

// If this fails, the pages stay shared and their offsets stay taken, which loses no data.
void Arena::Retire(Range offsets) {
  const uint64_t length = offsets.end - offsets.start;
  const uintptr_t home = offsets.start % kAddressSpaceEnd;
  std::optional<std::vector<PageMove>> moves = MappedIn({home, home + length});
  if (moves && KeepOffsets(*moves, offsets) != length) {
    // The rest was unmapped, or moved by mremap().
    moves = MappedIn({0, kAddressSpaceEnd});
    if (moves) KeepOffsets(*moves, offsets);
  }
  if (!moves || MoveOutOfFile(fd(), *moves) != 0) return;
  PunchHole(fd(), offsets.start, length);
  counts_.Erase(offsets);
}

}  // namespace freeflow::ffl
