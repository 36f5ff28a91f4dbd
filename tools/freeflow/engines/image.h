// A container's root file system. It is untrusted: no link in it leads out, and no file blocks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/types/result.h"
#include "tools/freeflow/mounts/mount_calls.h"

namespace freeflow::cli {

class Image {
 public:
  struct Survey {
    bool has_verbs = false;  // it has libibverbs
    bool can_load_library = false;
    // The libraries that this one needs by name, and that the image has only as part of `libc`.
    std::vector<std::string> merged_libraries;
    std::string libc;
    std::string problem;  // why RDMA programs in it would find no NIC, with the fix
  };

  static Result<Image> At(const std::string& root);

  // With errno set on failure.
  os::UniqueFd Open(const std::string& path, int flags) const {
    return OpenInRoot(root_, path, flags);
  }
  // None unless it is a plain file of at most that size.
  std::optional<std::string> Read(const std::string& path, size_t limit_bytes) const;
  Survey Inspect() const;
  const os::UniqueFd& root() const { return root_; }

 private:
  explicit Image(os::UniqueFd root) : root_(std::move(root)) {}

  // The path of a file with such a name in `subfolder` of the usual folders for libraries.
  std::optional<std::string> FindLibrary(const std::string& subfolder,
                                         std::string_view prefix) const;
  void SurveyLibc(Survey& survey) const;

  os::UniqueFd root_;
};

}  // namespace freeflow::cli
