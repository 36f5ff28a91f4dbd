#include "ffl/memory/packing.h"

#include <mutex>
#include <utility>

#include "ffl/memory/sharing.h"
#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

Mutex packing_mutex;
std::vector<PageMove>* packed_pages = nullptr;
int unpacking_error = 0;

}  // namespace

void PackArena(const std::function<bool()>& still_wanted) {
  const std::scoped_lock lock(packing_mutex);
  if (packed_pages != nullptr || !still_wanted()) return;
  sharing.registration_mutex.lock();
  sharing.pages_mutex.lock();
  packed_pages = new std::vector<PageMove>;
  Arena* arena = sharing.arena;
  if (arena == nullptr || arena->fd() < 0) return;
  const auto pages = arena->MappedIn({0, kAddressSpaceEnd});
  if (pages) *packed_pages = *pages;
  if (pages && MoveOutOfFile(arena->fd(), *pages) == 0) {
    arena->CloseFile();
  } else {
    Warn("cannot make the registered memory private for the move; free some memory");
  }
}

int UnpackArena() {
  const std::scoped_lock lock(packing_mutex);
  if (packed_pages == nullptr) return unpacking_error;
  Arena* arena = sharing.arena;
  unpacking_error = arena == nullptr ? 0 : arena->Open();
  if (arena != nullptr && unpacking_error == 0)
    unpacking_error = MoveIntoArena(*arena, *packed_pages);
  delete std::exchange(packed_pages, nullptr);
  sharing.pages_mutex.unlock();
  sharing.registration_mutex.unlock();
  return unpacking_error;
}

}  // namespace freeflow::ffl
