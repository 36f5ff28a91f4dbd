#include "ffl/memory/files/extent_list.h"

#include <sys/sysmacros.h>

#include <algorithm>

namespace freeflow::ffl {

void ExtentList::Add(const FileRange& range) {
  FileRange* last = ranges_.empty() ? nullptr : &ranges_.back();
  if (last != nullptr && last->fd == range.fd && last->kind == range.kind &&
      last->offset + last->length == range.offset) {
    last->length += range.length;
  } else {
    ranges_.push_back(range);
  }
}

int ExtentList::AddShared(const Mapping& mapping, bool writable, Effort effort) {
  // A router that has a relay maps no file on a disk.
  if (effort == Effort::kIfEasy && major(mapping.file.device) != 0) return EOPNOTSUPP;
  if (!Populate(mapping.range())) {
    Explain("part of that range cannot be read, or lies past the end of its file");
    return EFAULT;
  }
  // The router can watch for holes only in a file that is open for writing
  // (ffr/memory/hole_guard.h).
  const bool can_write = writable || (mapping.protection & PROT_WRITE) != 0;
  const auto known = std::ranges::find_if(files_, [&](const File& other) {
    return other.mapping.file == mapping.file && other.mapping.name == mapping.name &&
           other.mapping.protection == mapping.protection;
  });
  const File& found = known != files_.end()
                          ? *known
                          : files_.emplace_back(mapping, can_write ? O_RDWR : O_RDONLY, effort);
  if (found.file.fd() >= 0) {
    Add({found.file.fd(), mapping.offset, mapping.length()});
    return 0;
  }
  if (mapping.IsSysvSegment()) {
    Add({static_cast<int>(mapping.file.inode), mapping.offset, mapping.length(),
         abi::ExtentKind::kSysvSegment});
    return 0;
  }
  if (effort == Effort::kUtmost) {
    Warn(
        "the file of a MAP_SHARED mapping is closed, and cannot be opened again by its name; keep "
        "it open until it is registered: ",
        mapping.name);
  }
  return EOPNOTSUPP;
}

void ExtentList::Trim(uint64_t lead, uint64_t length) {
  ranges_.front().offset += lead;
  ranges_.front().length -= lead;
  for (FileRange& range : ranges_) {
    range.length = std::min(range.length, length);
    length -= range.length;
  }
}

bool ExtentList::IsIntact() const {
  return std::ranges::all_of(files_, [](const File& found) { return found.file.IsIntact(); });
}

}  // namespace freeflow::ffl
