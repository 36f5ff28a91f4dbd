#include "tools/freeflow/vm/proxy/tree_reader.h"

#include "core/abi/control.h"
#include "ffo/base/os/read_file.h"

namespace freeflow::vm {
namespace {

namespace fs = std::filesystem;
using frames::TreeEntry;

constexpr size_t kMaxFileBytes = 4096;

// The router may remove any of it meanwhile.
void ReadEntry(const fs::path& folder, const fs::path& name, auto& entries) {
  std::error_code error;
  const fs::path path = folder / name;
  const fs::file_type type = fs::symlink_status(path, error).type();
  if (type == fs::file_type::symlink)
    entries[name] = {TreeEntry::LINK, fs::read_symlink(path, error)};
  if (type == fs::file_type::regular)
    entries[name] = {TreeEntry::FILE, os::ReadFile(path, kMaxFileBytes).value_or("")};
  if (type != fs::file_type::directory) return;
  entries[name] = {TreeEntry::FOLDER, ""};
  for (fs::directory_iterator next(path, error); next != end(next); next.increment(error))
    ReadEntry(folder, name / next->path().filename(), entries);
}

}  // namespace

std::vector<TreeEntry> TreeReader::ReadChanges(const fs::path& folder) {
  Entries now;
  for (const char* name : {abi::kDeviceFilesName, abi::kSysfsName}) ReadEntry(folder, name, now);
  std::vector<TreeEntry> changes;
  for (const auto& [path, entry] : known_) {
    if (!now.contains(path)) changes.emplace_back().set_path(path);
  }
  for (const auto& [path, entry] : now) {
    if (known_[path] == entry) continue;
    TreeEntry& change = changes.emplace_back();
    change.set_path(path);
    change.set_kind(entry.first);
    change.set_text(entry.second);
  }
  known_ = std::move(now);
  return changes;
}

}  // namespace freeflow::vm
