#include "tests/mlx5/card/pins.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace freeflow::model {
namespace {

struct Holds {
  std::mutex mutex;
  std::multimap<uint64_t, std::shared_ptr<void>> unmappers;  // by where a region starts
};

Holds& TheHolds() {
  static auto* holds = new Holds;
  return *holds;
}

}  // namespace

std::shared_ptr<void> HoldMapping(uint64_t address) {
  const std::scoped_lock lock(TheHolds().mutex);
  return {nullptr, [entry = TheHolds().unmappers.emplace(address, nullptr)](void* /*nothing*/) {
            const std::scoped_lock erasing(TheHolds().mutex);
            TheHolds().unmappers.erase(entry);
          }};
}

bool DeferUnmapping(void* start, size_t size) {
  const std::scoped_lock lock(TheHolds().mutex);
  auto first = TheHolds().unmappers.lower_bound(reinterpret_cast<uint64_t>(start));
  const auto end = TheHolds().unmappers.lower_bound(reinterpret_cast<uint64_t>(start) + size);
  if (first == end) return false;
  const std::shared_ptr<void> unmapper(start, [size](void* at) { syscall(SYS_munmap, at, size); });
  for (; first != end; ++first) first->second = unmapper;
  return true;
}

}  // namespace freeflow::model
