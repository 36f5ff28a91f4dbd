// Leads paths under /sys/class/infiniband*, /sys/class/misc/rdma_cm and /dev/infiniband to the
// container's own tree. Mounts do so too, but a container may have none, and none adds to the
// host's /dev.
//
// That tree also hides the kernel's modules for peer memory. NCCL and UCX would take one for a
// promise that ibv_reg_mr() accepts a GPU's addresses, which mean nothing in the router.
#pragma once

#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "ffl/runtime/container.h"

namespace freeflow::ffl {

inline bool IsRdmaSysfsPath(const char* path) {
  const auto starts_with = [path](std::string_view prefix) {
    return std::strncmp(path, prefix.data(), prefix.size()) == 0;
  };
  return path != nullptr && path[0] == '/' && (path[1] == 's' || path[1] == 'd') &&
         (starts_with("/dev/infiniband") || starts_with("/sys/class/infiniband") ||
          starts_with("/sys/class/misc/rdma_cm") || starts_with("/sys/kernel/mm/memory_peers") ||
          starts_with("/sys/module/nvidia_peermem") || starts_with("/sys/module/nv_peer_mem")) &&
         InContainer();
}

// Apart, so that other paths cost no stack. A path that is too long is cut, and leads nowhere.
template <typename Use>
[[gnu::noinline]] auto UseContainersPath(const char* path, Use use) {
  static_assert(std::string_view(abi::kSysfsName) == "sys" &&
                std::string_view(abi::kDeviceFilesName) == "dev/infiniband");
  std::array<char, PATH_MAX + 1> moved;
  char* const end = moved.end() - 1;
  char* next = moved.data();
  for (const char* part : {ContainerFolder(), path}) {
    while (*part != '\0' && next != end) *next++ = *part++;
  }
  *next = '\0';
  return use(moved.data());
}

// Calls `use` with the path that `path` stands for.
template <typename Use>
auto WithSysfsPath(const char* path, Use use) {
  return IsRdmaSysfsPath(path) ? UseContainersPath(path, use) : use(path);
}

}  // namespace freeflow::ffl
