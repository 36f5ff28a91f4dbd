#include "ffl/memory/extent_list.h"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>

#include "ffl/memory/kept_files.h"
#include "ffl/memory/open_file.h"

namespace freeflow::ffl {
namespace {

// One of the process's descriptors for that file, with at least that access. Negative if none.
int FindOpenFile(const FileIdentity& identity, int access) {
  const int64_t folder =
      Syscall(SYS_open, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 2048> buffer;
  int found = -1;
  int64_t size = 0;
  while (found < 0 && (size = Syscall(SYS_getdents64, folder, buffer.data(), buffer.size())) > 0) {
    for (int64_t at = 0; found < 0 && at < size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(buffer.data() + at);
      at += entry.d_reclen;
      int fd = -1;
      std::from_chars(entry.d_name, buffer.data() + at, fd);
      if (IdentityOf(fd) != identity) continue;
      const int64_t mode = Syscall(SYS_fcntl, fd, F_GETFL) & (O_ACCMODE | O_PATH);
      if (mode == O_RDWR || mode == access) found = fd;
    }
  }
  Syscall(SYS_close, folder);
  return found;
}

int OpenByName(const Mapping& mapping, int access) {
  // By path first, so that whatever has the name now is never really opened unless it is the file.
  const auto path = static_cast<int>(Syscall(SYS_open, mapping.name.c_str(), O_PATH | O_CLOEXEC));
  if (path < 0) return path;
  const int fd = IdentityOf(path) == mapping.file ? Reopen(path, access) : -1;
  Syscall(SYS_close, path);
  return fd;
}

// It needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
int OpenByAddress(const Mapping& mapping, int access) {
  std::array<char, 80> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/map_files/%lx-%lx", mapping.whole_start,
                mapping.whole_end);
  return static_cast<int>(Syscall(SYS_open, path.data(), access | O_CLOEXEC));
}

int Open(const Mapping& mapping, int access) {
  int fd = -1;
  if (!mapping.IsSysvSegment()) {
    fd = OpenKeptFile(mapping.file, access);
    if (fd < 0) fd = OpenByName(mapping, access);
  }
  return fd < 0 ? OpenByAddress(mapping, access) : fd;
}

}  // namespace

ExtentList::~ExtentList() {
  for (const File& file : files_) {
    if (!file.borrowed) Syscall(SYS_close, file.fd);
  }
}

void ExtentList::Add(const FileRange& range) {
  FileRange* last = ranges_.empty() ? nullptr : &ranges_.back();
  if (last != nullptr && last->fd == range.fd && last->is_segment == range.is_segment &&
      last->offset + last->length == range.offset) {
    last->length += range.length;
  } else {
    ranges_.push_back(range);
  }
}

int ExtentList::AddShared(const Mapping& mapping, bool writable) {
  const int access = writable ? O_RDWR : O_RDONLY;
  const FileIdentity identity =
      mapping.IsSysvSegment() ? FileIdentity{0, mapping.file.inode} : mapping.file;
  const auto known = std::ranges::find(files_, identity, &File::identity);
  int fd = known == files_.end() ? -1 : known->fd;
  if (fd < 0) {
    // Closing a descriptor of our own would release the program's record locks on the file. It can
    // have those only while it has a descriptor itself.
    if (!mapping.IsSysvSegment()) fd = FindOpenFile(identity, access);
    const bool borrowed = fd >= 0;
    if (!borrowed) fd = Open(mapping, access);
    if (fd >= 0) files_.push_back({identity, fd, borrowed});
  }
  if (fd >= 0) {
    Add({fd, mapping.offset, mapping.length()});
  } else if (mapping.IsSysvSegment()) {
    Add({static_cast<int>(mapping.file.inode), mapping.offset, mapping.length(), true});
  } else {
    Warn(
        "cannot find the file of a MAP_SHARED mapping; keep it open until it is registered, in "
        "/dev/shm or on a local disk: ",
        mapping.name);
    return EOPNOTSUPP;
  }
  return 0;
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
  return std::ranges::all_of(files_, [](const File& file) {
    return !file.borrowed || IdentityOf(file.fd) == file.identity;
  });
}

}  // namespace freeflow::ffl
