// The one file per process that registered pages move into, and who holds which of its pages.
//
// A page's offset is its address, so neighbouring mappings merge and the router reaches many
// regions through one window. If the program maps something new at an address whose old page is
// still registered, the new page goes to the next generation, a whole address space further on.
#pragma once

#include <cstdint>
#include <vector>

#include "ffl/memory/address_space.h"
#include "ffl/memory/page_mover.h"
#include "ffl/memory/range_counts.h"
#include "ffl/runtime/descriptors.h"

namespace freeflow::ffl {

// The caller locks.
class Arena {
 public:
  // Returns an errno value, or 0.
  int Open();
  // No page is mapped from it. The offsets stay held, for the next Open().
  void CloseFile() { file_.Close(); }
  int fd() const { return file_.get(); }
  bool empty() const { return counts_.empty(); }

  bool Contains(const Mapping& mapping) const {
    return mapping.shared && mapping.file == identity_ && !mapping.IsSysvSegment();
  }
  // False only if no page of that range of addresses is in the arena. It asks the kernel nothing.
  bool MayContain(Range addresses) const;
  void NoteRemapping() { remapped_ = true; }

  // Offsets that nothing uses, for pages at those addresses. None if there are no such.
  std::optional<uint64_t> FindPlace(Range addresses);

  void Hold(Range offsets) { counts_.Hold(offsets); }
  // Pages that nobody holds any more become private again, wherever they are mapped.
  void Release(Range offsets);

  // Where the arena's pages are mapped within those addresses.
  std::optional<std::vector<PageMove>> MappedIn(Range addresses) const;

 private:
  void Retire(Range offsets);

  PrivateFd file_;
  FileIdentity identity_;
  RangeCounts counts_;
  uint64_t generations_ = 1;  // that have been used
  bool remapped_ = false;     // some page may no longer be at its own address
};

}  // namespace freeflow::ffl
