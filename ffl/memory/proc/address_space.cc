#include "ffl/memory/proc/address_space.h"

#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "ffl/memory/proc/proc_text.h"
#include "ffl/runtime/proc_file.h"
#include "ffl/runtime/valgrind.h"

namespace freeflow::ffl {
namespace {

// The argument of the PROCMAP_QUERY ioctl (Linux 6.11), which older headers lack.
struct MapQuery {
  static constexpr uint64_t kShared = 8;
  static constexpr uint64_t kCoveringOrNext = 0x10;

  uint64_t size = sizeof(MapQuery);
  uint64_t flags = 0;
  uint64_t address = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t permissions = 0;  // PROT_* bits, and kShared
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  uint32_t name_size = 0;
  uint32_t build_id_size = 0;
  char* name = nullptr;
  char* build_id = nullptr;
};

// `rest` is what has yet to be visited. The list can change between two reads, and then repeats.
struct Visitor {
  void Offer(Mapping mapping) {
    if (!rest.Overlaps(mapping.range()) || (which == Which::kShared && !mapping.shared)) return;
    mapping.whole_start = mapping.start;
    mapping.whole_end = mapping.end;
    if (mapping.start < rest.start) mapping.offset += rest.start - mapping.start;
    mapping.start = std::max(mapping.start, rest.start);
    rest.start = mapping.end = std::min(mapping.end, rest.end);
    visit(mapping, state);
  }

  Range rest;
  Which which;
  void (*visit)(const Mapping&, void*);
  void* state;
};

// False if the kernel is too old.
bool Query(int64_t fd, Visitor& visitor) {
  std::array<char, PATH_MAX - 32> name;
  for (uintptr_t address = visitor.rest.start; address < visitor.rest.end;) {
    MapQuery query{.flags = MapQuery::kCoveringOrNext |
                            (visitor.which == Which::kShared ? MapQuery::kShared : 0),
                   .address = address,
                   .name_size = name.size(),
                   .name = name.data()};
    if (IsUnderValgrind()) name.fill('\0');  // it does not know that the call writes there
    const int64_t result = Syscall(SYS_ioctl, fd, _IOWR('f', 17, MapQuery), &query);
    if (result < 0) return result == -ENOENT;
    visitor.Offer({.start = query.start,
                   .end = query.end,
                   .protection = static_cast<int>(query.permissions & 7),
                   .shared = (query.permissions & MapQuery::kShared) != 0,
                   .file = {makedev(query.device_major, query.device_minor), query.inode},
                   .offset = query.offset,
                   .name = {name.data(), std::max(query.name_size, 1U) - 1},
                   .page_bytes = query.page_size});
    address = query.end;
  }
  return true;
}

bool Read(int64_t fd, Visitor& visitor) {
  return ForEachLine(fd, [&](std::string_view line) {
    const Mapping mapping = ParseMapsLine(line);
    visitor.Offer(mapping);
    return mapping.end < visitor.rest.end;
  });
}

}  // namespace

bool Mapping::IsOfDevice() const {
  std::array<char, 128> path{};
  if (!name.starts_with("/dev/") || name.starts_with("/dev/zero") ||
      name.starts_with("/dev/shm/") || name.size() >= path.size()) {
    return false;
  }
  name.copy(path.data(), name.size());
  struct stat status{};
  return Syscall(SYS_stat, path.data(), &status) == 0 && !S_ISREG(status.st_mode);
}

bool VisitMappings(Range range, Which which, void (*visit)(const Mapping&, void* state),
                   void* state) {
  // /proc/self shows no mappings once the first thread has ended.
  const int64_t fd = Syscall(SYS_open, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  Visitor visitor{range, which, visit, state};
  // The text gives many mappings with each call.
  const bool wants_all = range == kAddressSpace && which == Which::kAll;
  const bool known = (!wants_all && Query(fd, visitor)) || Read(fd, visitor);
  Syscall(SYS_close, fd);
  return known;
}

std::optional<std::vector<Mapping>> MappingsIn(Range range) {
  std::vector<Mapping> mappings;
  const bool known = ForEachMapping(range, [&](const Mapping& mapping) {
    Mapping& kept = mappings.emplace_back(mapping);
    kept.name_owner = std::make_shared<std::string>(mapping.name);
    kept.name = *kept.name_owner;
  });
  if (!known) return std::nullopt;
  return mappings;
}

bool Populate(Range pages) {
  const int64_t result = Syscall(SYS_madvise, pages.start, pages.length(), MADV_POPULATE_READ);
  if (result != -EINVAL) return result == 0;
  // Before Linux 5.14, this call reads one word, and wakes nobody.
  for (uintptr_t page = pages.start; page < pages.end; page += kPageSize) {
    if (Syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, page, 0) == -EFAULT) return false;
  }
  return true;
}

// mremap() checks that the old range is one mapping before it finds that nothing can grow so much.
bool IsJoinedToNextPage(uintptr_t address) {
  return Syscall(SYS_mremap, address, 2 * kPageSize, kAddressSpaceEnd - kPageSize, 0) != -EFAULT;
}

}  // namespace freeflow::ffl
