#include "ffl/include/freeflow/ibv_malloc.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>

#include "ffl/interpose/fork_handlers.h"
#include "ffl/memory/sharing.h"
#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

struct Allocation {
  uint64_t length;
  std::unique_ptr<SharedRange> range;
};

// Under the lock that fork() holds, so that a child finds it whole. Never destroyed.
std::map<uintptr_t, Allocation>& Allocations() {
  static constinit std::map<uintptr_t, Allocation>* allocations = nullptr;
  if (allocations == nullptr) allocations = new std::map<uintptr_t, Allocation>;
  return *allocations;
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

void* ibv_malloc(size_t size) {
  ffl::InstallForkHandlers();
  size = std::max<size_t>(size, 1);
  auto range = std::make_unique<ffl::SharedRange>();
  uintptr_t address = 0;
  if (const int error = range->Allocate(size, address)) {
    errno = error;
    return nullptr;
  }
  const std::scoped_lock lock(ffl::sharing.registration_mutex);
  ffl::Allocations().emplace(address, ffl::Allocation{size, std::move(range)});
  return ffl::PointerTo<void>(address);
}

void ibv_free(void* memory) {
  if (memory == nullptr) return;
  std::unique_lock lock(ffl::sharing.registration_mutex);
  auto entry = ffl::Allocations().extract(reinterpret_cast<uintptr_t>(memory));
  lock.unlock();
  if (entry.empty()) {
    ffl::Warn("ibv_free() was given memory that ibv_malloc() did not return, or twice");
    return;
  }
  ffl::Syscall(SYS_munmap, memory, entry.mapped().length);
}
