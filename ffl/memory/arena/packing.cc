#include "ffl/memory/arena/packing.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "ffl/memory/arena/admission.h"
#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {
namespace {

Mutex packing_mutex;
std::vector<PageMove>* packed_pages = nullptr;  // those that a region holds
int unpacking_error = 0;

// False if some page is still mapped from the file.
bool MoveAllOut(Arena& arena) {
  arena.Sweep(Arena::kAllOffsets);
  const std::optional<std::vector<PageMove>> parts = arena.MappedIn(kAddressSpace);
  if (!parts) return false;
  std::vector<PageMove> moves;
  for (const PageMove& part : *parts) AppendInParts(part, moves);
  MoveOutOfFile(arena.fd(), moves, Effort::kUtmost);
  for (const PageMove& move : moves) {
    const Range moved{move.offset, move.offset + move.moved};
    if (move.moved == 0) continue;
    for (const auto& run : arena.idle().EntriesIn(moved)) arena.Remove(run.range);
    for (const auto& held : arena.traits().EntriesIn(moved))
      packed_pages->push_back(move.CutToOffsets(held.range));
  }
  return std::ranges::all_of(
      moves, [](const PageMove& move) { return move.moved == move.pages.length(); });
}

// The program has run since the pages were packed, and may have unmapped or protected some.
int MoveBackIn(const Arena& arena) {
  std::vector<PageMove> moves;
  std::vector<Mapping> unreadable;
  for (const PageMove& packed : *packed_pages) {
    for (const Mapping& mapping : MappingsIn(packed.pages).value_or(std::vector<Mapping>{})) {
      if (mapping.shared || mapping.file.inode != 0) continue;
      if ((mapping.protection & PROT_READ) == 0) unreadable.push_back(mapping);
      moves.push_back({mapping.range(), mapping.protection | PROT_READ,
                       packed.offset + (mapping.start - packed.pages.start)});
    }
  }
  for (const Mapping& mapping : unreadable)
    Syscall(SYS_mprotect, mapping.start, mapping.length(), mapping.protection | PROT_READ);
  const MoveResult result = MoveIntoFile(arena.fd(), moves, Effort::kUtmost);
  for (const Mapping& mapping : unreadable)
    Syscall(SYS_mprotect, mapping.start, mapping.length(), mapping.protection);
  // A region may hold pages that are mapped nowhere.
  const auto fill = [&](const auto& part) {
    return arena.idle().Overlaps(part.range) ||
           FillHoles(arena.fd(), part.range.start, part.range.length());
  };
  if (result == MoveResult::kDone &&
      std::ranges::all_of(arena.traits().EntriesIn(Arena::kAllOffsets), fill))
    return 0;
  Warn("cannot share the registered memory again after the migration; free some memory");
  return ENOMEM;
}

}  // namespace

void PackArena(const std::function<bool()>& still_wanted) {
  const std::scoped_lock lock(packing_mutex);
  if (packed_pages != nullptr || !still_wanted()) return;
  sharing.registration_mutex.lock();
  sharing.pages_mutex.lock();
  packed_pages = new std::vector<PageMove>;
  Arena* arena = sharing.arena;
  if (arena == nullptr || arena->fd() < 0) return;
  if (MoveAllOut(*arena)) {
    arena->CloseFile();
  } else {
    Warn(
        "cannot make the registered memory private for the migration; free some memory, and close "
        "each AIO context, io_uring and userfaultfd");
  }
}

int UnpackArena() {
  const std::scoped_lock lock(packing_mutex);
  if (packed_pages == nullptr) return unpacking_error;
  Arena* arena = sharing.arena;
  unpacking_error = arena == nullptr ? 0 : arena->Open();
  if (arena != nullptr && unpacking_error == 0) unpacking_error = MoveBackIn(*arena);
  delete std::exchange(packed_pages, nullptr);
  sharing.pages_mutex.unlock();
  sharing.registration_mutex.unlock();
  return unpacking_error;
}

}  // namespace freeflow::ffl
