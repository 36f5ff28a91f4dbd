#include "ffl/memory/address_space.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <string_view>

#include "ffl/memory/proc_text.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {
namespace {

// The argument of the PROCMAP_QUERY ioctl (Linux 6.11), which older headers lack.
struct MapQuery {
  uint64_t size = sizeof(MapQuery);
  uint64_t flags = 0x10;  // the mapping that covers the address, or else the next
  uint64_t address = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t permissions = 0;  // PROT_* bits, and 8 if shared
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

void AddClipped(std::vector<Mapping>& mappings, Mapping mapping, uintptr_t start, uintptr_t end) {
  if (mapping.end <= start || mapping.start >= end) return;
  mapping.whole_start = mapping.start;
  mapping.whole_end = mapping.end;
  if (mapping.start < start) mapping.offset += start - mapping.start;
  mapping.start = std::max(mapping.start, start);
  mapping.end = std::min(mapping.end, end);
  mappings.push_back(std::move(mapping));
}

// False if the kernel is too old.
bool Query(int64_t fd, uintptr_t start, uintptr_t end, std::vector<Mapping>& mappings) {
  std::string name(PATH_MAX - 32, '\0');
  for (uintptr_t address = start; address < end;) {
    MapQuery query{
        .address = address, .name_size = static_cast<uint32_t>(name.size()), .name = name.data()};
    const int64_t result = Syscall(SYS_ioctl, fd, _IOWR('f', 17, MapQuery), &query);
    if (result < 0) return result == -ENOENT;
    AddClipped(mappings,
               {.start = query.start,
                .end = query.end,
                .protection = static_cast<int>(query.permissions & 7),
                .shared = (query.permissions & 8) != 0,
                .file = {makedev(query.device_major, query.device_minor), query.inode},
                .offset = query.offset,
                .name = query.name_size == 0 ? "" : name.c_str(),
                .page_bytes = query.page_size},
               start, end);
    address = query.end;
  }
  return true;
}

bool Read(int64_t fd, uintptr_t start, uintptr_t end, std::vector<Mapping>& mappings) {
  constexpr size_t kChunk = 16384;
  std::string text;
  for (;;) {
    const size_t kept = text.size();
    text.resize(kept + kChunk);
    const int64_t size = Syscall(SYS_read, fd, text.data() + kept, kChunk);
    if (size <= 0) return size == 0;
    text.resize(kept + size);
    size_t from = 0;
    for (size_t to = 0; (to = text.find('\n', from)) != std::string::npos; from = to + 1) {
      Mapping mapping = ParseMapsLine(std::string_view(text).substr(from, to - from));
      if (mapping.start >= end) return true;
      // The list can change between two reads, and then repeats a range.
      AddClipped(mappings, std::move(mapping), mappings.empty() ? start : mappings.back().end, end);
    }
    text.erase(0, from);
  }
}

}  // namespace

std::optional<std::vector<Mapping>> MappingsIn(uintptr_t start, uintptr_t end) {
  // /proc/self shows no mappings once the first thread has ended.
  const int64_t fd = Syscall(SYS_open, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
  if (fd < 0) return std::nullopt;
  std::vector<Mapping> mappings;
  bool known = Query(fd, start, end, mappings);
  if (!known) {
    mappings.clear();
    known = Read(fd, start, end, mappings);
  }
  Syscall(SYS_close, fd);
  if (!known) return std::nullopt;
  return mappings;
}

}  // namespace freeflow::ffl
