// Finds what has changed in the container's sysfs tree, for the guest's copy of it.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "tools/freeflow/vm/link/frames.pb.h"

namespace freeflow::vm {

class TreeReader {
 public:
  // Since the last call. The first returns the whole tree.
  std::vector<frames::TreeEntry> ReadChanges(const std::filesystem::path& folder);

 private:
  using Entries = std::map<std::string, std::pair<frames::TreeEntry::Kind, std::string>>;

  Entries known_;
};

}  // namespace freeflow::vm
