#include "ffl/memory/move/page_copy.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>

#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {
namespace {

// A step has two copies of this much. It is the size of a transparent huge page.
constexpr uint64_t kStepBytes = uint64_t{2} << 20;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

using Page = std::array<uint64_t, kPageSize / sizeof(uint64_t)>;

// A file's pages keep a NUMA policy when they are freed.
bool file_has_policies = false;

// `call` is SYS_pread64 or SYS_pwrite64.
int Transfer(int64_t call, int file, Range pages, uint64_t offset) {
  for (uint64_t done = 0; done < pages.length();) {
    const int64_t size =
        Syscall(call, file, pages.start + done, pages.length() - done, offset + done);
    if (size <= 0) return size == 0 ? EIO : ErrorOf(size);
    done += size;
  }
  return 0;
}

// A sanitizer's memcmp() would complain of the program's memory.
bool AreEqual(const Page& first, const Page& second) {
  uint64_t differences = 0;
  for (size_t i = 0; i < first.size(); ++i) differences |= first[i] ^ second[i];
  return differences == 0;
}

int WriteAllButZeros(int file, Range pages, uint64_t offset) {
  static constexpr Page kZeros{};
  for (uintptr_t page = pages.start; page < pages.end; page += kPageSize) {
    if (AreEqual(*PointerTo<const Page>(page), kZeros)) continue;
    const int error =
        Transfer(SYS_pwrite64, file, {page, page + kPageSize}, offset + (page - pages.start));
    if (error != 0) return error;
  }
  return 0;
}

// A shared mapping that grows would run into the offsets of other addresses. But mremap() refuses
// to grow what spans two mappings, so other advice keeps a block's first page apart.
void SplitOff(uintptr_t page, const Advice& advice) {
  Syscall(SYS_madvise, page, kPageSize, advice.Has(MADV_RANDOM) ? MADV_SEQUENTIAL : MADV_RANDOM);
}

// glibc's realloc() grows a large block with mremap(), out of reach of any interposer, and copies
// it if that fails. The test is for the header that glibc puts there; a false match does no harm.
bool StartsMallocMapping(uintptr_t page) {
  constexpr uint64_t kMappedChunk = 2;
  const auto* header = PointerTo<const volatile uint64_t>(page);
  return header[0] == 0 && header[1] % kPageSize == kMappedChunk && header[1] > kPageSize &&
         header[1] < kAddressSpaceEnd;
}

int StepIn(int file, const PageMove& move, Range pages) {
  const uint64_t offset = move.offset + (pages.start - move.pages.start);
  const int error = move.is_gap ? WriteAllButZeros(file, pages, offset)
                                : Transfer(SYS_pwrite64, file, pages, offset);
  if (error != 0) return error;
  // Before the move, since to read a hole in the file would fill it.
  std::array<uintptr_t, 32> blocks;
  size_t count = 0;
  for (uintptr_t page = pages.start; page < pages.end && count < blocks.size(); page += kPageSize) {
    if (StartsMallocMapping(page)) blocks[count++] = page;
  }
  const int64_t mapped =
      Syscall(SYS_mmap, pages.start, pages.length(), move.protection,
              MAP_SHARED | MAP_FIXED | (move.is_gap ? 0 : MAP_POPULATE), file, offset);
  if (mapped < 0) return ErrorOf(mapped);
  move.advice.ApplyTo(pages);
  for (const uintptr_t page : std::span(blocks).first(count)) SplitOff(page, move.advice);
  return 0;
}

void SetPolicyOfFile(int file, const PageMove& move, const PageSettings& settings) {
  file_has_policies = file_has_policies || settings.has_policy();
  if (!file_has_policies) return;
  const uint64_t length = move.pages.length();
  const int64_t view = Syscall(SYS_mmap, nullptr, length, PROT_NONE, MAP_SHARED, file, move.offset);
  if (view < 0) return;
  settings.ApplyPolicyTo({static_cast<uint64_t>(view), view + length});
  Syscall(SYS_munmap, view, length);
}

// Pages that equal the origin's stay the origin's.
int ReadChangedPages(int file, Range offsets, uintptr_t to) {
  Page page;
  const auto buffer = reinterpret_cast<uintptr_t>(&page);
  for (uint64_t offset = offsets.start; offset < offsets.end;
       offset += kPageSize, to += kPageSize) {
    int error = Transfer(SYS_pread64, file, {buffer, buffer + kPageSize}, offset);
    if (error == 0 && !AreEqual(page, *PointerTo<const Page>(to)))
      error = Transfer(SYS_pread64, file, {to, to + kPageSize}, offset);
    if (error != 0) return error;
  }
  return 0;
}

// New private pages, at the same place within a huge page. Returns their address, or minus the
// error.
int64_t MapStaging(const PageMove& move) {
  const uint64_t length = move.pages.length();
  const int64_t room = Syscall(SYS_mmap, nullptr, length + kStepBytes, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room < 0) return room;
  const uint64_t lead = (move.pages.start - room) % kStepBytes;
  const int64_t staging = Syscall(SYS_mmap, room + lead, length, kReadWrite,
                                  MAP_PRIVATE | MAP_FIXED | (move.origin < 0 ? MAP_ANONYMOUS : 0),
                                  move.origin, move.origin_offset);
  Syscall(SYS_munmap, room, staging < 0 ? length + kStepBytes : lead);
  if (staging >= 0) Syscall(SYS_munmap, staging + length, kStepBytes - lead);
  return staging;
}

}  // namespace

int CopyIntoFile(int file, PageMove& move, bool guard_against_growth) {
  const PageSettings settings = PageSettings::Of(move.pages.start);
  SetPolicyOfFile(file, move, settings);
  int error = 0;
  while (error == 0 && move.moved < move.pages.length()) {
    const uintptr_t start = move.pages.start + move.moved;
    const Range step{start,
                     std::min(move.pages.end, start + std::max(kStepBytes, move.page_bytes))};
    error = StepIn(file, move, step);
    if (error != 0) break;
    settings.ApplyProtectionTo(step, move.protection);
    settings.ApplyLockTo(step);
    move.moved += step.length();
  }
  if (guard_against_growth && move.moved > kPageSize) SplitOff(move.pages.start, move.advice);
  return error;
}

int SparseReader::Read(Range offsets, uintptr_t to) {
  for (uint64_t at = offsets.start; at < offsets.end;) {
    if (at < data_.start || at >= data_.end) {
      const int64_t start = Syscall(SYS_lseek, file_, at, SEEK_DATA);
      if (start == -ENXIO || start >= static_cast<int64_t>(offsets.end)) return 0;
      const int64_t end = start < 0 ? start : Syscall(SYS_lseek, file_, start, SEEK_HOLE);
      if (end < 0) return ErrorOf(end);
      data_ = {static_cast<uint64_t>(start), static_cast<uint64_t>(end)};
    }
    const Range part = data_.CutTo({at, offsets.end});
    const Range pages{to + (part.start - offsets.start), to + (part.end - offsets.start)};
    Syscall(SYS_madvise, pages.start, pages.length(), MADV_POPULATE_WRITE);  // quicker than faults
    if (const int error = Transfer(SYS_pread64, file_, pages, part.start)) return error;
    at = part.end;
  }
  return 0;
}

int CopyOutOfFile(SparseReader& reader, PageMove& move) {
  const PageSettings settings = PageSettings::Of(move.pages.start);
  const int64_t mapped = MapStaging(move);
  if (mapped < 0) return ErrorOf(mapped);
  const Range staging{static_cast<uint64_t>(mapped), mapped + move.pages.length()};
  move.advice.ApplyTo(staging);
  if (settings.has_policy()) settings.ApplyPolicyTo(staging);
  int error = 0;
  while (error == 0 && move.moved < staging.length()) {
    const uintptr_t from = staging.start + move.moved;
    const uint64_t length = std::min(staging.end - from, kStepBytes - from % kStepBytes);
    const Range offsets{move.offset + move.moved, move.offset + move.moved + length};
    const Range step{move.pages.start + move.moved, move.pages.start + move.moved + length};
    error = move.origin < 0 ? reader.Read(offsets, from)
                            : ReadChangedPages(reader.file(), offsets, from);
    if (error != 0) break;
    settings.ApplyProtectionTo({from, from + length}, move.protection);
    error = ErrorOf(
        Syscall(SYS_mremap, from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, step.start));
    if (error != 0) break;
    settings.ApplyLockTo(step);
    PunchHole(reader.file(), offsets.start, length);
    move.moved += length;
  }
  Syscall(SYS_munmap, staging.start + move.moved, staging.length() - move.moved);
  return error;
}

int CopyForChild(SparseReader& reader, const PageMove& move) {
  const Range pages = move.pages;
  // MADV_DONTFORK has kept them from the child.
  if (Syscall(SYS_msync, pages.start, pages.length(), MS_ASYNC) == -ENOMEM) return 0;
  const PageSettings settings = PageSettings::Of(pages.start);
  const int64_t mapped = Syscall(SYS_mmap, pages.start, pages.length(), kReadWrite,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  if (mapped < 0) return ErrorOf(mapped);
  move.advice.ApplyTo(pages);
  if (settings.has_policy()) settings.ApplyPolicyTo(pages);
  const int error = move.advice.Has(MADV_WIPEONFORK)
                        ? 0
                        : reader.Read({move.offset, move.offset + pages.length()}, pages.start);
  settings.ApplyProtectionTo(pages, move.protection);
  return error;
}

}  // namespace freeflow::ffl
