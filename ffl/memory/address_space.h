// What is mapped where in this process, according to the kernel. Asking it, instead of following
// every mmap and munmap, stays right whoever changes the mappings.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ffl/memory/range_counts.h"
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
  std::string name;
  uint64_t page_bytes = 0;
  // Before it was cut.
  uintptr_t whole_start = 0;
  uintptr_t whole_end = 0;

  uint64_t length() const { return end - start; }
  // Its inode number is then its id, which may equal that of a memfd.
  bool IsSysvSegment() const { return shared && name.starts_with("/SYSV"); }
};

inline constexpr uintptr_t kAddressSpaceEnd = uintptr_t{1} << 47;

inline Range PagesOf(void* address, size_t length) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  return {start, PageUp(start + length)};
}

// The mappings that overlap the range, in order and cut to it. None if /proc cannot be read.
std::optional<std::vector<Mapping>> MappingsIn(uintptr_t start, uintptr_t end);

}  // namespace freeflow::ffl
