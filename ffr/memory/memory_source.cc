#include "ffr/memory/memory_source.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <atomic>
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

// FUSE and NFS name their backing devices so. Overlayfs and btrfs have no entry of that name.
bool HasServer(const struct statx& status) {
  const std::filesystem::path devices = "/sys/class/bdi";
  std::error_code ignored;
  return status.stx_dev_major == 0 &&
         (!exists(devices, ignored) ||
          exists(devices / ("0:" + std::to_string(status.stx_dev_minor)), ignored));
}

Verdict CheckDiskFile(const struct statx& status, const MemoryRequest& request) {
  if (!request.is_pinned) {
    return Refusal{EOPNOTSUPP,
                   "the soft NIC maps no file on a disk, and the libffl.so of 0.1.0 cannot relay "
                   "one; start the program again"};
  }
  if (HasServer(status)) {
    return Refusal{EOPNOTSUPP,
                   "a MAP_SHARED file on FUSE or NFS could keep the router waiting for its server; "
                   "map it with MAP_PRIVATE, or put it on a local disk"};
  }
  return {};
}

// Nothing here may wait for the file's file system, which the container could be running.
Result<MemorySource, Refusal> InspectFile(int file, const MemoryRequest& request) {
  const MemoryUse use = request.use;
  const int seals = fcntl(file, F_GET_SEALS);
  const bool in_memory = seals >= 0;
  if (use == MemoryUse::kRing && !in_memory) return kNotSealed;
  struct statx status{};
  struct statfs file_system{};
  if (statx(file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status) != 0 ||
      !S_ISREG(status.stx_mode) || (in_memory && fstatfs(file, &file_system) != 0)) {
    return Refusal{EOPNOTSUPP, "only a regular file can be registered; copy it to ordinary memory"};
  }
  if (!in_memory) RETURN_IF_ERROR(CheckDiskFile(status, request));
  const bool huge = file_system.f_type == HUGETLBFS_MAGIC;
  const bool solid = in_memory && !huge && (seals & F_SEAL_SHRINK) != 0;
  if (use == MemoryUse::kRing && !solid) return kNotSealed;

  // A mapping may exist already, but the container must show that it has that access itself.
  const int mode = fcntl(file, F_GETFL) & (O_ACCMODE | O_PATH);
  const bool must_write = use != MemoryUse::kReadOnlyRegion;
  if (mode != O_RDWR && (must_write || mode != O_RDONLY)) {
    return Refusal{EACCES, "the file is not open for the access that the region needs"};
  }
  // Regions of both kinds then share their mappings. The kernel also pins a read-only region for
  // writing if windows may be bound to it, and Linux 6.1 always does (ib_umem_get).
  const bool forbids_writing = in_memory && (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0;
  const bool writable = must_write || (mode == O_RDWR && !forbids_writing);
  const bool is_segment =
      in_memory && !solid && LinkAt("/proc/self/fd/" + std::to_string(file)).starts_with("/SYSV");
  const int64_t changed_ns = (in_memory && !is_segment) || status.stx_dev_major != 0
                                 ? 0
                                 : status.stx_ctime.tv_sec << 30 | status.stx_ctime.tv_nsec;
  return MemorySource{{makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                       is_segment, writable, changed_ns, is_segment ? request.peer.session : 0},
                      file,
                      status.stx_size,
                      static_cast<uint64_t>(huge ? file_system.f_bsize : getpagesize()),
                      !solid,
                      in_memory && !huge};
}

Result<MemorySource, Refusal> InspectSegment(int id, const MemoryRequest& request) {
  if (request.use == MemoryUse::kRing) return kNotSealed;
  if (!request.peer.shares_segments) {
    return Refusal{EOPNOTSUPP,
                   "the router cannot reach this program's SysV segments; start the container as "
                   "root, or leave it in the router's IPC namespace"};
  }
  const bool writable = request.use == MemoryUse::kWritableRegion ||
                        os::SegmentBytesFor(request.peer.ids, id, /*writable=*/true);
  const std::optional<uint64_t> bytes = os::SegmentBytesFor(request.peer.ids, id, writable);
  if (!bytes) return Refusal{EACCES, "no SysV segment with that id allows this user that access"};
  const auto page = static_cast<uint64_t>(getpagesize());
  return MemorySource{{0, static_cast<uint64_t>(id), true, writable}, -1, *bytes, page, true};
}

}  // namespace

MemoryUse UseOf(const abi::Request& request) {
  const auto* region = std::get_if<abi::RegisterMemory>(&request);
  const auto* returned = std::get_if<abi::ReturnRegion>(&request);
  if (region == nullptr && returned == nullptr) return MemoryUse::kRing;
  // The core refuses every other right to write without this one.
  return (region != nullptr ? region->access : returned->access) & access_flag::kLocalWrite
             ? MemoryUse::kWritableRegion
             : MemoryUse::kReadOnlyRegion;
}

Credentials Credentials::OfPeer(int socket) {
  static std::atomic<uint64_t> sessions = 0;
  const os::PeerCredentials ids = os::PeerCredentials::Of(socket);
  const std::string own = LinkAt("/proc/self/ns/ipc");
  return {ids, !own.empty() && LinkAt("/proc/" + std::to_string(ids.process) + "/ns/ipc") == own,
          ++sessions};
}

Result<MemorySource, Refusal> InspectSource(const abi::Extent& extent,
                                            std::span<const os::UniqueFd> files,
                                            const MemoryRequest& request) {
  if (extent.kind == abi::ExtentKind::kSysvSegment) {
    return InspectSegment(static_cast<int>(extent.source), request);
  }
  if (extent.kind != abi::ExtentKind::kFile || extent.source >= files.size()) {
    return Refusal{EBADF, "an extent names a file that was not sent"};
  }
  return InspectFile(files[extent.source].get(), request);
}

}  // namespace freeflow::router
