// Finds the file behind a mapping. The kernel tells only its name and its inode number.
#pragma once

#include <cstdint>
#include <optional>

#include "ffl/memory/move/page_mover.h"
#include "ffl/memory/proc/address_space.h"

namespace freeflow::ffl {

// The program has just mapped `fd`, a file with that inode number.
void NoteMappedDescriptor(int fd, uint64_t inode);

// A descriptor of the file: one that the program has, or else a new one. The caller holds the lock
// on the pages while it makes one.
class MappedFile {
 public:
  // `access` is O_RDONLY or O_RDWR. Only the utmost effort looks through all descriptors.
  MappedFile(const Mapping& mapping, int access, Effort effort);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  // Negative if the file was not found.
  int fd() const { return fd_; }
  // Whether the file was found, and the page before that offset is within it.
  bool Reaches(uint64_t offset) const;
  // False if another thread has closed the program's descriptor.
  bool IsIntact() const;

 private:
  int fd_ = -1;
  bool borrowed_ = false;
  std::optional<FileIdentity> identity_;  // as fstat() gives it
};

void ResetMappedFilesInChild();

}  // namespace freeflow::ffl
