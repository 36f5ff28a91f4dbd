// What is mapped where in this process, according to the kernel. Asking it, instead of following
// every mmap and munmap, stays right whoever changes the mappings.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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

  uint64_t length() const { return end - start; }
};

inline constexpr uintptr_t kAddressSpaceEnd = uintptr_t{1} << 47;

// The mappings that overlap the range, in order and cut to it. None if /proc cannot be read.
std::optional<std::vector<Mapping>> MappingsIn(uintptr_t start, uintptr_t end);

}  // namespace freeflow::ffl
