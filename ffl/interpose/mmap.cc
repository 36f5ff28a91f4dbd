// mmap(), munmap() and shmdt(), so that any shared mapping can be registered later
// (files/kept_files.h), and a relayed region keeps its pages. Anonymous shared memory goes on a
// memfd, which is the same to the program but has a descriptor.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/sysmacros.h>

#include <cerrno>

#include "ffl/interpose/fork_handlers.h"
#include "ffl/interpose/private_pages.h"
#include "ffl/memory/files/kept_files.h"
#include "ffl/memory/files/mapped_file.h"
#include "ffl/memory/files/open_file.h"
#include "ffl/memory/move/pins.h"
#include "ffl/memory/relay/relayed_range.h"
#include "ffl/runtime/container.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/memory_file.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<void*(void*, size_t, int, int, int, off_t)> next_mmap("mmap");
constinit NextSymbol<int(void*, size_t)> next_munmap("munmap");
constinit NextSymbol<int(const void*)> next_shmdt("shmdt");

constexpr unsigned kHugeSizeBits = static_cast<unsigned>(MAP_HUGE_MASK) << MAP_HUGE_SHIFT;

[[gnu::constructor]] void ResolveEarly() {
  next_mmap.Resolve();
  next_munmap.Resolve();
}

// Returns the descriptor, or a negative number.
int CreateAnonymousFile(size_t length, unsigned map_flags) {
  rlimit limit{};
  Syscall(SYS_getrlimit, RLIMIT_FSIZE, &limit);
  if (limit.rlim_cur != RLIM_INFINITY || length >= kAddressSpaceEnd) return -1;
  if ((map_flags & MAP_HUGETLB) == 0) return CreateMemoryFile("anonymous", PageUp(length));
  // A writable mapping gives such a file its size.
  return static_cast<int>(Syscall(SYS_memfd_create, "anonymous",
                                  MFD_CLOEXEC | MFD_HUGETLB | (map_flags & kHugeSizeBits)));
}

enum class Backing : uint8_t { kAnonymous, kLikelyUnlinked, kNamed, kOther };

Backing Classify(int flags, int fd) {
  if (flags & MAP_ANONYMOUS) return Backing::kAnonymous;
  struct stat status{};
  if (KindOf(fd) != DescriptorKind::kOther || Syscall(SYS_fstat, fd, &status) != 0) {
    return Backing::kOther;
  }
  if (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 5) &&
      (Syscall(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDWR) {
    return Backing::kAnonymous;  // /dev/zero
  }
  if (!S_ISREG(status.st_mode)) return Backing::kOther;
  NoteMappedDescriptor(fd, status.st_ino);
  const bool in_memory = Syscall(SYS_fcntl, fd, F_GET_SEALS) >= 0;
  return in_memory || status.st_nlink == 0 ? Backing::kLikelyUnlinked : Backing::kNamed;
}

void* MapShared(void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  const Backing backing = Classify(flags, fd);
  if (backing == Backing::kOther) NotePossiblePinner();
  if (backing == Backing::kOther || !HasRoomToKeepFile(backing != Backing::kNamed)) {
    return next_mmap(address, length, protection, flags, fd, offset);
  }
  InstallForkHandlers();
  const bool sizable = (flags & MAP_HUGETLB) == 0 || (protection & PROT_WRITE) != 0;
  const int made = backing == Backing::kAnonymous && offset == 0 && sizable
                       ? CreateAnonymousFile(length, flags)
                       : -1;
  if (made >= 0) {
    fd = made;
    flags &= static_cast<int>(~(MAP_ANONYMOUS | kHugeSizeBits));
  }
  void* mapped = next_mmap(address, length, protection, flags, fd, offset);
  if (mapped != MAP_FAILED && (made >= 0 || backing != Backing::kAnonymous)) {
    KeepFile(fd, PagesOf(mapped, length));
  }
  if (made >= 0) Syscall(SYS_close, made);
  return mapped;
}

}  // namespace

// The program may have split the segment's mapping.
void RescueRelayedSegment(const void* address) {
  Range segment = PagesOf(const_cast<void*>(address), 0);
  if (!IsAnyRelayedIn({segment.start, kAddressSpaceEnd})) return;
  ForEachMapping({segment.start, kAddressSpaceEnd}, [&](const Mapping& mapping) {
    if (mapping.IsSysvSegment() && mapping.start == segment.end &&
        mapping.offset == segment.length()) {
      segment.end = mapping.end;
    }
  });
  RescueRelayedIn(segment);
}

}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {

void* mmap(void* address, size_t length, int protection, int flags, int fd, off_t offset) noexcept {
  if ((flags & MAP_FIXED) != 0) ffl::RescueRelayedIn(ffl::PagesOf(address, length));
  if ((flags & MAP_SHARED) == 0 || !ffl::InContainer()) {
    return ffl::next_mmap(address, length, protection, flags, fd, offset);
  }
  return ffl::MapShared(address, length, protection, flags, fd, offset);
}

void* mmap64(void* address, size_t length, int protection, int flags, int fd,
             off64_t offset) noexcept __attribute__((alias("mmap")));

int munmap(void* address, size_t length) noexcept {
  ffl::RescueRelayedIn(ffl::PagesOf(address, length));
  const int result = ffl::next_munmap(address, length);
  if (result == 0) ffl::ForgetUnmappedFiles(ffl::PagesOf(address, length));
  return result;
}

int shmdt(const void* address) noexcept {
  ffl::RescueRelayedSegment(address);
  return ffl::next_shmdt(address);
}

}  // extern "C"
