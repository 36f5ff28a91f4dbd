#include "ffl/memory/files/kept_files.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "ffl/memory/files/open_file.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl {
namespace {

struct KeptFile {
  bool Overlaps(Range addresses) const { return start < addresses.end && addresses.start < end; }

  // These two are read without the lock. The place is free while `end` is 0.
  std::atomic<uintptr_t> start{0};
  std::atomic<uintptr_t> end{0};
  FileIdentity identity;
  PrivateFd* path = nullptr;  // opened with O_PATH, since closing that releases no record lock
};

Mutex mutex;
constinit std::array<KeptFile, kMaxKeptFiles> places;
std::atomic<size_t> places_used{0};  // ever
uint64_t refusals = 0;

std::span<KeptFile> UsedPlaces() { return std::span(places).first(places_used); }

KeptFile* FindFreePlace() {
  auto* const place = std::ranges::find_if(places, [](const auto& kept) { return kept.end == 0; });
  return place == places.end() ? nullptr : place;
}

// The caller holds the lock.
void Sweep(Range addresses) {
  for (KeptFile& kept : UsedPlaces()) {
    if (!kept.Overlaps(addresses)) continue;
    const std::optional<std::vector<Mapping>> mappings = MappingsIn({kept.start, kept.end});
    if (!mappings || std::ranges::count(*mappings, kept.identity, &Mapping::file) != 0) continue;
    kept.end = 0;
    kept.path->Close();
  }
}

}  // namespace

bool HasRoomToKeepFile(bool is_likely_unlinked) {
  const auto has_room = [&] {
    const size_t taken =
        std::ranges::count_if(UsedPlaces(), [](const auto& kept) { return kept.end != 0; });
    return taken < (is_likely_unlinked ? kMaxKeptFiles : kMaxKeptFiles / 2);
  };
  const std::scoped_lock lock(mutex);
  // Now and then, in case some were unmapped without munmap().
  if (!has_room() && refusals++ % (8 * kMaxKeptFiles) == 0) Sweep(kAddressSpace);
  return has_room();
}

void KeepFile(int fd, Range addresses) {
  const std::scoped_lock lock(mutex);
  Sweep(addresses);
  KeptFile* kept = FindFreePlace();
  const int path = kept == nullptr ? -1 : Reopen(fd, O_PATH);
  if (path < 0) return;
  if (kept->path == nullptr) kept->path = new PrivateFd;
  kept->path->Adopt(path);
  kept->path->Bequeath();
  // fstat() and a mapping are sure to agree only on a file in memory.
  kept->identity = IdentityOf(fd).value_or(FileIdentity{});
  if (Syscall(SYS_fcntl, fd, F_GET_SEALS) < 0)
    ForEachMapping(addresses, [&](const Mapping& mapping) { kept->identity = mapping.file; });
  kept->start = addresses.start;
  kept->end = addresses.end;
  places_used = std::max<size_t>(places_used, kept - places.data() + 1);
}

void ForgetUnmappedFiles(Range addresses) {
  if (std::ranges::none_of(UsedPlaces(), [&](auto& kept) { return kept.Overlaps(addresses); })) {
    return;
  }
  const std::scoped_lock lock(mutex);
  Sweep(addresses);
}

int FindKeptFile(const Mapping& mapping) {
  const std::scoped_lock lock(mutex);
  const KeptFile* found = nullptr;
  for (const KeptFile& kept : UsedPlaces()) {
    // Two files of an overlay can have one identity, so the address decides if it can.
    if (kept.end != 0 && kept.identity == mapping.file &&
        (found == nullptr || kept.Overlaps(mapping.range()))) {
      found = &kept;
    }
  }
  return found == nullptr ? -1 : Reopen(found->path->get(), O_PATH);
}

void ResetKeptFilesInChild() { mutex.Reset(); }

}  // namespace freeflow::ffl
