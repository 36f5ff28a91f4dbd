#include "ffl/memory/arena/arena.h"

#include <sys/stat.h>

#include <algorithm>

#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {

constinit SharingState sharing;

namespace {

// A sweep reads the list of all shared mappings, so the longer that is, the rarer it must be.
constexpr size_t kMappingsPerDisplacement = 64;
constexpr size_t kMostDisplacements = 256;

Range InGeneration(Range addresses, uint64_t generation) {
  return {addresses.start + generation * kAddressSpaceEnd,
          addresses.end + generation * kAddressSpaceEnd};
}

// The kernel's search for a shared mapping does not stop at the end of a range.
Which WhichToAskFor(Range addresses) {
  return addresses == kAddressSpace ? Which::kShared : Which::kAll;
}

}  // namespace

int Arena::Open() {
  if (file_) return 0;
  const int fd = CreateMemoryFile("freeflow-registered", kAllOffsets.end);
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
    if (traits_.Overlaps(InGeneration(addresses, generation))) return true;
  }
  return false;
}

void Arena::AppendParts(const Mapping& mapping, std::vector<PageMove>& parts) const {
  if (!Contains(mapping)) return;
  const PageMove whole{mapping.range(), mapping.protection, mapping.offset};
  for (const auto& [offsets, traits] : traits_.EntriesIn(whole.offsets()))
    parts.emplace_back(whole.CutToOffsets(offsets)).advice = traits.advice;
}

std::optional<std::vector<PageMove>> Arena::MappedIn(Range addresses) const {
  std::vector<PageMove> parts;
  if (!ForEachMapping(
          addresses, [&](const Mapping& mapping) { AppendParts(mapping, parts); },
          WhichToAskFor(addresses)))
    return std::nullopt;
  return parts;
}

std::optional<uint64_t> Arena::FindPlace(Range addresses) {
  for (uint64_t generation = 0; generation < kMaxGenerations; ++generation) {
    const Range offsets = InGeneration(addresses, generation);
    if (idle_.Overlaps(offsets) &&
        ++displacements_ > std::min(mappings_ / kMappingsPerDisplacement, kMostDisplacements)) {
      Sweep(kAllOffsets);
    }
    if (!IsFree(offsets)) continue;
    generations_ = std::max(generations_, generation + 1);
    return offsets.start;
  }
  return std::nullopt;
}

void Arena::Add(Range offsets, const PageTraits& traits) {
  traits_.Set(offsets, traits);
  idle_.Set(offsets, true);
}

void Arena::Remove(Range offsets) {
  PunchHole(fd(), offsets.start, offsets.length());
  traits_.Erase(offsets);
  idle_.Erase(offsets);
}

bool Arena::Fill(Range offsets) {
  for (const auto& [part, traits] : traits_.EntriesIn(offsets)) {
    if (!traits.may_be_hole) continue;
    if (!FillHoles(fd(), part.start, part.length())) return false;
    traits_.Update(part, [](PageTraits& filled) { filled.may_be_hole = false; });
  }
  return true;
}

void Arena::Hold(Range offsets) {
  holders_.Hold(offsets);
  idle_.Erase(offsets);
}

std::vector<Range> Arena::Release(Range offsets) {
  std::vector<Range> unheld = holders_.Release(offsets);
  for (const Range part : unheld) idle_.Set(part, true);
  return unheld;
}

PageTraits Arena::TraitsAt(uint64_t offset) const {
  const auto entries = traits_.EntriesIn({offset, offset + 1});
  return entries.empty() ? PageTraits{} : entries.front().value;
}

void Arena::NoteAdvice(Range offsets, int value) {
  traits_.Update(offsets, [value](PageTraits& traits) { traits.advice.Take(value); });
}

std::optional<std::vector<PageMove>> Arena::IdleMappedIn(Range addresses, Range offsets) {
  std::vector<PageMove> parts;
  size_t count = 0;
  const bool known = ForEachMapping(
      addresses,
      [&](const Mapping& mapping) {
        ++count;
        AppendParts(mapping, parts);
      },
      WhichToAskFor(addresses));
  if (!known) return std::nullopt;
  if (addresses == kAddressSpace) mappings_ = count;
  std::vector<PageMove> idle_parts;
  for (const PageMove& part : parts) {
    if (!part.offsets().Overlaps(offsets)) continue;
    for (const auto& run : idle_.EntriesIn(part.offsets().CutTo(offsets)))
      idle_parts.push_back(part.CutToOffsets(run.range));
  }
  return idle_parts;
}

std::vector<PageMove> Arena::Sweep(Range offsets) {
  RangeMap<bool> unmapped;
  for (const auto& run : idle_.EntriesIn(offsets)) unmapped.Set(run.range, true);
  // Unless they have been unmapped or moved by mremap(), pages are at their own addresses.
  const uintptr_t home = offsets.start % kAddressSpaceEnd;
  const Range nearby = Range{home, home + offsets.length()}.CutTo(kAddressSpace);
  std::optional<std::vector<PageMove>> mapped;
  for (const Range addresses : {nearby, kAddressSpace}) {
    mapped = IdleMappedIn(addresses, offsets);
    if (!mapped) return {};
    for (const PageMove& part : *mapped) unmapped.Erase(part.offsets());
    if (unmapped.empty() || addresses == kAddressSpace) break;
  }
  for (const auto& run : unmapped.EntriesIn(offsets)) Remove(run.range);
  if (offsets == kAllOffsets) displacements_ = 0;
  return mapped.value_or(std::vector<PageMove>{});
}

}  // namespace freeflow::ffl
