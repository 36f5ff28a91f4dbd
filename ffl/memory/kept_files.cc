#include "ffl/memory/kept_files.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "ffl/memory/open_file.h"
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
    const std::optional<std::vector<Mapping>> mappings = MappingsIn(kept.start, kept.end);
    if (!mappings || std::ranges::count(*mappings, kept.identity, &Mapping::file) != 0) continue;
    kept.end = 0;
    kept.path->Close();
  }
}

}  // namespace

bool HasRoomToKeepFile() {
  const std::scoped_lock lock(mutex);
  // Now and then, in case some were unmapped without munmap().
  if (FindFreePlace() == nullptr && refusals++ % kMaxKeptFiles == 0) Sweep({0, kAddressSpaceEnd});
  return FindFreePlace() != nullptr;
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
  kept->identity = IdentityOf(fd).value_or(FileIdentity{});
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

int OpenKeptFile(const FileIdentity& identity, int flags) {
  const std::scoped_lock lock(mutex);
  for (const KeptFile& kept : UsedPlaces()) {
    if (kept.end != 0 && kept.identity == identity) return Reopen(kept.path->get(), flags);
  }
  return -1;
}

void ResetKeptFilesInChild() { mutex.Reset(); }

}  // namespace freeflow::ffl
