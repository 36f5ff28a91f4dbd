// What stat() and its like say of the files in /dev/infiniband.
#pragma once

#include <linux/major.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "ffl/cm/channel_file.h"
#include "ffl/interpose/sysfs_path.h"
#include "ffl/uverbs/device_file.h"

namespace freeflow::ffl {

// With no rail, it is RDMA-CM's.
template <typename Stat>
int DescribeDevice(Stat* status, std::optional<RailId> rail) {
  constexpr unsigned kCmMinor = 58;  // any; the kernel picks one at boot
  const unsigned major = rail ? abi::kDeviceMajor : MISC_MAJOR;
  const unsigned minor = rail ? abi::kFirstDeviceMinor + Raw(*rail) : kCmMinor;
  *status = {};
  if constexpr (std::is_same_v<Stat, struct statx>) {
    status->stx_mask = STATX_BASIC_STATS;
    status->stx_mode = S_IFCHR | 0666;
    status->stx_nlink = 1;
    status->stx_rdev_major = major;
    status->stx_rdev_minor = minor;
  } else {
    status->st_mode = S_IFCHR | 0666;
    status->st_nlink = 1;
    status->st_rdev = makedev(major, minor);
  }
  return 0;
}

template <typename Next, typename Stat>
int StatPath(Next&& next, const char* path, Stat* status) {
  if (const std::optional<RailId> rail = RailOfPath(path); rail || IsCmPath(path))
    return DescribeDevice(status, rail);
  return WithSysfsPath(path, [&](const char* moved) { return next(moved, status); });
}

}  // namespace freeflow::ffl
