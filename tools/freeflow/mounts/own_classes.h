// A container's own /sys/class. Nobody can add a folder to sysfs, so a tmpfs covers /sys/class. It
// has a mount of each of the kernel's classes, but links to the container's tree for those of RDMA.
//
// Those are links, and not mounts, since any user can read a mount's source, and since the tree's
// folder is replaced when the container migrates.
#pragma once

#include <filesystem>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::cli {

class OwnClasses {
 public:
  // `root` is in this process's mount namespace. `folder` is the container's, as its programs name
  // it.
  static Result<OwnClasses> Mount(const os::UniqueFd& root, const std::filesystem::path& folder);

  // These put something in the tmpfs, and mount that on `path` under `root`.
  Result<> CoverWithText(const os::UniqueFd& root, const std::filesystem::path& path,
                         const std::string& text) const;
  Result<> CoverWithLink(const os::UniqueFd& root, const std::filesystem::path& path,
                         const std::filesystem::path& target) const;
  // Leads such a link elsewhere, in one step.
  Result<> Redirect(const std::filesystem::path& path, const std::filesystem::path& target) const;

  // UCX, NCCL and TensorPipe take two processes with one boot ID for neighbours, and try shared
  // memory and cross-memory attach, which no rule sees. The same `seed` gives the same ID.
  Result<> CoverBootId(const os::UniqueFd& root, std::string_view seed) const;

  Result<> MakeReadOnly() const;

 private:
  explicit OwnClasses(os::UniqueFd scratch) : scratch_(std::move(scratch)) {}

  os::UniqueFd scratch_;
};

}  // namespace freeflow::cli
