#include "ffr/memory_source.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <cerrno>
#include <filesystem>
#include <string>

namespace freeflow::router {
namespace {

constexpr Refusal kNotSealed{EINVAL, "a ring must be in a memfd with F_SEAL_SHRINK"};

std::string LinkAt(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

// Nothing here may wait for the file's file system, which the container could be running.
std::variant<MemorySource, Refusal> InspectFile(int file, MemoryUse use) {
  const int seals = fcntl(file, F_GET_SEALS);
  const bool in_memory = seals >= 0;
  struct statx status{};
  struct statfs file_system{};
  if (statx(file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status) != 0 ||
      !S_ISREG(status.stx_mode) ||
      (in_memory ? fstatfs(file, &file_system) != 0 : status.stx_dev_major == 0)) {
    if (use == MemoryUse::kRing) return kNotSealed;
    return Refusal{EOPNOTSUPP,
                   "a MAP_SHARED file must be in memory or directly on a local disk; put it in "
                   "/dev/shm, or map it with MAP_PRIVATE"};
  }
  const bool huge = file_system.f_type == HUGETLBFS_MAGIC;
  const bool solid = in_memory && !huge && (seals & F_SEAL_SHRINK) != 0;
  if (use == MemoryUse::kRing && !solid) return kNotSealed;

  // A mapping may exist already, but the container must show that it has that access itself.
  const int mode = fcntl(file, F_GETFL) & (O_ACCMODE | O_PATH);
  const bool must_write = use != MemoryUse::kReadOnlyRegion;
  if (mode != O_RDWR && (must_write || mode != O_RDONLY)) {
    return Refusal{EACCES, "the file is not open for the access that the region needs"};
  }
  // Regions of both kinds in a program's own memory share their mappings.
  const bool writable = must_write || (mode == O_RDWR && seals == F_SEAL_SHRINK);
  const bool is_segment =
      in_memory && !solid && LinkAt("/proc/self/fd/" + std::to_string(file)).starts_with("/SYSV");
  return MemorySource{
      {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino, is_segment, writable},
      file,
      status.stx_size,
      static_cast<uint64_t>(huge ? file_system.f_bsize : getpagesize()),
      !solid};
}

// The router may be root, so it applies the segment's permissions for the peer.
std::variant<MemorySource, Refusal> InspectSegment(int id, MemoryUse use, const Credentials& peer) {
  if (use == MemoryUse::kRing) return kNotSealed;
  if (!peer.shares_segments) {
    return Refusal{EOPNOTSUPP,
                   "the router cannot see this program's SysV segments; share its IPC namespace, "
                   "or use POSIX shared memory"};
  }
  const bool writable = use == MemoryUse::kWritableRegion;
  const unsigned needed = writable ? 06 : 04;
  shmid_ds segment{};
  const bool found = shmctl(id, IPC_STAT, &segment) == 0;
  const ipc_perm& owner = segment.shm_perm;
  unsigned granted = owner.mode;
  if (peer.user == owner.uid || peer.user == owner.cuid) {
    granted >>= 6;
  } else if (peer.group == owner.gid || peer.group == owner.cgid) {
    granted >>= 3;
  }
  if (!found || (granted & needed) != needed) {
    return Refusal{EACCES, "no SysV segment with that id allows this user that access"};
  }
  const auto page = static_cast<uint64_t>(getpagesize());
  return MemorySource{
      {0, static_cast<uint64_t>(id), true, writable}, -1, segment.shm_segsz, page, true};
}

}  // namespace

Credentials Credentials::OfPeer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  const std::string own = LinkAt("/proc/self/ns/ipc");
  return {peer.uid, peer.gid,
          !own.empty() && LinkAt("/proc/" + std::to_string(peer.pid) + "/ns/ipc") == own};
}

std::variant<MemorySource, Refusal> InspectSource(const abi::Extent& extent,
                                                  std::span<const os::UniqueFd> files,
                                                  MemoryUse use, const Credentials& peer) {
  if (extent.kind == abi::ExtentKind::kSysvSegment) {
    return InspectSegment(static_cast<int>(extent.source), use, peer);
  }
  if (extent.kind != abi::ExtentKind::kFile || extent.source >= files.size()) {
    return Refusal{EBADF, "an extent names a file that was not sent"};
  }
  return InspectFile(files[extent.source].get(), use);
}

}  // namespace freeflow::router
