// The file of a context's export (core/abi/direct.h), and the blocks in it.
#pragma once

#include <map>

#include "core/abi/direct.h"
#include "ffl/runtime/descriptors.h"

namespace freeflow::ffl::direct {

// Null if it fails. A forked child does not get the mapping.
std::byte* MapExport(int fd, std::byte* at = nullptr);

// The caller locks.
class ExportFile {
 public:
  ExportFile() = default;
  ExportFile(const ExportFile&) = delete;
  ExportFile& operator=(const ExportFile&) = delete;
  ~ExportFile();

  // These two are false if there is no memory. The second puts a copy in the file's place, at the
  // same addresses, and leaves the old file to the peers.
  bool Open();
  bool Renew();

  // The place of zeroed whole pages, or 0.
  uint32_t Allocate(uint64_t bytes);
  void Free(uint32_t place);

  template <typename T>
  T& At(uint32_t place) const {
    return *reinterpret_cast<T*>(data_ + place);
  }
  abi::ExportHeader& header() const { return At<abi::ExportHeader>(0); }
  int fd() const { return file_.get(); }

 private:
  PrivateFd file_;
  std::byte* data_ = nullptr;
  std::map<uint32_t, uint32_t> blocks_;  // place to length, but for the header
  uint32_t next_place_ = 0;
};

}  // namespace freeflow::ffl::direct
