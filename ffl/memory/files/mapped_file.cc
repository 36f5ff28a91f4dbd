#include "ffl/memory/files/mapped_file.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <list>

#include "ffl/memory/files/kept_files.h"
#include "ffl/memory/files/open_file.h"
#include "ffl/memory/files/sysv_segment.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/locks.h"
#include "ffl/runtime/proc_file.h"

namespace freeflow::ffl {
namespace {

// For the low bits of an inode number, one more than the descriptor that last had such a file.
constinit std::array<std::atomic<int>, 1 << 16> hints;

std::atomic<int>& HintFor(uint64_t inode) { return hints[inode % hints.size()]; }

// Descriptors of the library's own that cannot be closed yet. Never destroyed.
Mutex spared_mutex;
std::list<PrivateFd>* spared = nullptr;

bool HasName(int fd, std::string_view name) {
  std::array<char, PATH_MAX> link;
  const int64_t size = Syscall(SYS_readlink, NumberedPath("/proc/thread-self/fd/", fd).c_str(),
                               link.data(), link.size());
  return size >= 0 && std::string_view(link.data(), size) == name;
}

bool MayBeFileOf(int fd, const Mapping& mapping) {
  const std::optional<FileIdentity> identity = IdentityOf(fd);
  return identity && (identity == mapping.file || HasName(fd, mapping.name));
}

// On overlayfs and btrfs, fstat() and a mapping disagree on the device, so this compares mappings.
bool IsFileOf(int fd, const Mapping& mapping) {
  if (IdentityOf(fd) == mapping.file) return true;
  if (!MayBeFileOf(fd, mapping)) return false;
  const int64_t probe = Syscall(SYS_mmap, nullptr, kPageSize, PROT_NONE, MAP_PRIVATE, fd, 0);
  if (probe < 0) return false;
  bool same = false;
  ForEachMapping(PagesOf(PointerTo<void>(probe), kPageSize),
                 [&](const Mapping& other) { same = other.file == mapping.file; });
  Syscall(SYS_munmap, probe, kPageSize);
  return same;
}

bool CanLend(int fd, const Mapping& mapping, int access) {
  const int64_t mode = Syscall(SYS_fcntl, fd, F_GETFL);
  return mode >= 0 && KindOf(fd) == DescriptorKind::kOther &&
         ((mode & (O_ACCMODE | O_PATH)) == O_RDWR || (mode & (O_ACCMODE | O_PATH)) == access) &&
         IsFileOf(fd, mapping);
}

// It leaves a hint for each file, so that one search serves for many.
int SearchDescriptors(const Mapping& mapping, int access) {
  int found = -1;
  ForEachDescriptor([&](int fd) {
    const std::optional<FileIdentity> identity = IdentityOf(fd);
    if (!identity || KindOf(fd) != DescriptorKind::kOther) return true;
    NoteMappedDescriptor(fd, identity->inode);
    if (found < 0 && CanLend(fd, mapping, access)) found = fd;
    return true;
  });
  return found;
}

// To close any descriptor of a file releases all the process's record locks on it. It can have such
// locks only while the program has a descriptor too.
bool WouldReleaseLocks(int fd) {
  flock lock{.l_type = F_WRLCK};
  if (Syscall(SYS_fcntl, fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return false;
  const std::optional<FileIdentity> identity = IdentityOf(fd);
  bool program_has_it = false;
  ForEachDescriptor([&](int other) {
    program_has_it =
        other != fd && KindOf(other) == DescriptorKind::kOther && IdentityOf(other) == identity;
    return !program_has_it;
  });
  return program_has_it;
}

void CloseSparingLocks(int fd) {
  const std::scoped_lock lock(spared_mutex);
  if (spared == nullptr) spared = new std::list<PrivateFd>;
  spared->remove_if([](const PrivateFd& old) { return !WouldReleaseLocks(old.get()); });
  if (WouldReleaseLocks(fd)) {
    spared->emplace_back().AdoptInPlace(fd);
  } else {
    Syscall(SYS_close, fd);
  }
}

// Takes a descriptor that was opened with O_PATH, so that no other file is ever really opened.
int OpenIfFileOf(int path, const Mapping& mapping, int access) {
  if (path < 0) return -1;
  const int fd = MayBeFileOf(path, mapping) ? Reopen(path, access) : -1;
  Syscall(SYS_close, path);
  if (fd < 0 || IsFileOf(fd, mapping)) return fd;
  CloseSparingLocks(fd);
  return -1;
}

int OpenPath(const char* path, int flags = O_PATH) {
  return static_cast<int>(Syscall(SYS_open, path, flags | O_CLOEXEC));
}

int Open(const Mapping& mapping, int access) {
  // The kernel's own way back needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
  std::array<char, 80> by_address{};
  std::snprintf(by_address.data(), by_address.size(), "/proc/self/map_files/%lx-%lx",
                mapping.whole_start, mapping.whole_end);
  if (mapping.IsSysvSegment()) {
    const int fd = OpenPath(by_address.data(), access);
    return fd >= 0 ? fd : AskForSegment(static_cast<int>(mapping.file.inode), access == O_RDWR);
  }
  int fd = OpenIfFileOf(FindKeptFile(mapping), mapping, access);
  if (fd < 0) fd = OpenIfFileOf(OpenPath(std::string(mapping.name).c_str()), mapping, access);
  return fd >= 0 ? fd : OpenIfFileOf(OpenPath(by_address.data()), mapping, access);
}

}  // namespace

void NoteMappedDescriptor(int fd, uint64_t inode) { HintFor(inode) = fd + 1; }

MappedFile::MappedFile(const Mapping& mapping, int access, Effort effort) {
  const bool has_descriptors = !mapping.IsSysvSegment();
  const int hint = HintFor(mapping.file.inode) - 1;
  borrowed_ = has_descriptors && hint >= 0 && CanLend(hint, mapping, access);
  fd_ = borrowed_ ? hint : Open(mapping, access);
  if (fd_ < 0 && has_descriptors && effort == Effort::kUtmost) {
    fd_ = SearchDescriptors(mapping, access);
    borrowed_ = true;
  }
  identity_ = IdentityOf(fd_);
}

MappedFile::~MappedFile() {
  if (fd_ >= 0 && !borrowed_) CloseSparingLocks(fd_);
}

bool MappedFile::Reaches(uint64_t offset) const {
  struct stat status{};
  return Syscall(SYS_fstat, fd_, &status) == 0 && offset <= PageUp(status.st_size);
}

bool MappedFile::IsIntact() const { return !borrowed_ || IdentityOf(fd_) == identity_; }

void ResetMappedFilesInChild() {
  spared_mutex.Reset();
  spared = nullptr;
}

}  // namespace freeflow::ffl
