// What is mapped where in this process, according to the kernel. Asking it, instead of following
// every mmap and munmap, stays right whoever changes the mappings.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ffl/memory/proc/range_map.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

struct FileIdentity {
  uint64_t device = 0;
  uint64_t inode = 0;
  bool operator==(const FileIdentity&) const = default;
};

struct Mapping {
  uintptr_t start = 0;
  uintptr_t end = 0;
  int protection = 0;
  bool shared = false;
  FileIdentity file;
  uint64_t offset = 0;  // of `start` in the file
  std::string_view name;
  uint64_t page_bytes = 0;
  // Before it was cut.
  uintptr_t whole_start = 0;
  uintptr_t whole_end = 0;
  std::shared_ptr<const std::string> name_owner;  // if it outlasts a visit

  Range range() const { return {start, end}; }
  uint64_t length() const { return end - start; }
  // Its inode number is then its id, which may equal that of a memfd.
  bool IsSysvSegment() const { return shared && name.starts_with("/SYSV"); }
  bool IsOfDevice() const;
};

inline constexpr uintptr_t kAddressSpaceEnd = uintptr_t{1} << 47;
inline constexpr Range kAddressSpace{0, kAddressSpaceEnd};

inline Range PagesOf(void* address, size_t length) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  return {start, PageUp(start + length)};
}

enum class Which : uint8_t { kAll, kShared };

// Calls `visit` with the mappings that overlap the range, in order and cut to it. False if /proc
// cannot be read. It allocates nothing.
bool VisitMappings(Range range, Which which, void (*visit)(const Mapping&, void* state),
                   void* state);
template <typename Visit>
bool ForEachMapping(Range range, Visit visit, Which which = Which::kAll) {
  return VisitMappings(
      range, which,
      [](const Mapping& mapping, void* state) { (*static_cast<Visit*>(state))(mapping); }, &visit);
}

// The same as a list.
std::optional<std::vector<Mapping>> MappingsIn(Range range);

// Faults the pages in for reading, so that this process is charged for them. False if one cannot
// be.
bool Populate(Range pages);

// Whether the page at `address` and the next are in one mapping. It changes nothing, and costs one
// quick system call.
bool IsJoinedToNextPage(uintptr_t address);

}  // namespace freeflow::ffl
