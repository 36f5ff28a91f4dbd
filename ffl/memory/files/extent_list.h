// The pieces of a region, as the router is told of them. Memory that the program has mapped as
// shared must stay shared with whoever else has it, so the router gets the very same file.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "ffl/memory/files/mapped_file.h"
#include "ffl/memory/proc/address_space.h"
#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {

class ExtentList {
 public:
  void Add(const FileRange& range);
  // Finds the file of a shared mapping. Returns an errno value, or 0.
  int AddShared(const Mapping& mapping, bool writable, Effort effort);
  // Cuts whole pages down to the region's own bytes.
  void Trim(uint64_t lead, uint64_t length);

  std::span<const FileRange> ranges() const { return ranges_; }
  // False if another thread has closed one of the program's descriptors that this borrows.
  bool IsIntact() const;

 private:
  struct File {
    File(const Mapping& of, int access, Effort effort) : mapping(of), file(of, access, effort) {}

    Mapping mapping;
    MappedFile file;
  };

  std::vector<FileRange> ranges_;
  std::list<File> files_;
};

}  // namespace freeflow::ffl
