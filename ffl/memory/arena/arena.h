// The one file per process that registered pages move into, and what is known of each page in it.
//
// A page's offset is its address, so neighbouring mappings merge and the router reaches many
// regions through one window. If the program maps something new at an address whose old page is
// still in the file, the new page goes to the next generation, a whole address space further on.
//
// A page stays in the file when its last region is deregistered. It is then idle, and registering
// it again moves nothing. tidying.h takes idle pages out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ffl/memory/arena/views.h"
#include "ffl/memory/move/page_move.h"
#include "ffl/memory/proc/address_space.h"
#include "ffl/memory/proc/range_map.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl {

// What a page's private mapping had that its shared one cannot show.
struct PageTraits {
  Advice advice;
  bool never_idle = false;
  bool may_be_hole = false;
  std::shared_ptr<const Mapping> origin;  // if that was a private mapping of a file
  uint64_t origin_shift = 0;              // the offset in that file, less the offset in the arena

  bool operator==(const PageTraits&) const = default;
};

// The caller locks.
class Arena {
 public:
  static constexpr uint64_t kMaxGenerations = 1024;
  static constexpr Range kAllOffsets{0, kMaxGenerations* kAddressSpaceEnd};

  // Returns an errno value, or 0.
  int Open();
  // No page is mapped from it. The offsets stay in use, for the next Open().
  void CloseFile() { file_.Close(); }
  int fd() const { return file_.get(); }
  const FileIdentity& identity() const { return identity_; }
  bool empty() const { return traits_.empty(); }

  bool Contains(const Mapping& mapping) const {
    return mapping.shared && mapping.file == identity_ && !mapping.IsSysvSegment() &&
           !arena_views.Has(mapping);
  }
  // False only if no page of that range of addresses is in the arena. It asks the kernel nothing.
  bool MayContain(Range addresses) const;
  void NoteRemapping() { remapped_ = true; }
  // Where the arena's pages are mapped within those addresses. Each part has one set of traits.
  std::optional<std::vector<PageMove>> MappedIn(Range addresses) const;

  // Offsets that are not in use, for pages at those addresses. None if there are no such.
  std::optional<uint64_t> FindPlace(Range addresses);
  bool IsFree(Range offsets) const { return !traits_.Overlaps(offsets); }
  // The new pages are idle.
  void Add(Range offsets, const PageTraits& traits);
  // Frees idle pages, which nothing maps any more.
  void Remove(Range offsets);

  // Before the router gets those pages. False if there is no memory.
  bool Fill(Range offsets);
  void Hold(Range offsets);
  // Returns the parts that have become idle.
  std::vector<Range> Release(Range offsets);
  const RangeMap<bool>& idle() const { return idle_; }

  const RangeMap<PageTraits>& traits() const { return traits_; }
  PageTraits TraitsAt(uint64_t offset) const;
  void NoteAdvice(Range offsets, int value);

  // Frees the idle pages among those offsets that the program has unmapped. Returns where the
  // others are mapped, in the order of their addresses.
  std::vector<PageMove> Sweep(Range offsets);

 private:
  void AppendParts(const Mapping& mapping, std::vector<PageMove>& parts) const;
  std::optional<std::vector<PageMove>> IdleMappedIn(Range addresses, Range offsets);

  PrivateFd file_;
  FileIdentity identity_;
  RangeMap<PageTraits> traits_;  // of each offset that is in use
  RangeCounts holders_;
  RangeMap<bool> idle_;
  uint64_t generations_ = 1;  // that have been used
  bool remapped_ = false;     // some page may no longer be at its own address
  size_t mappings_ = 0;       // shared ones, at the last sweep of all offsets
  size_t displacements_ = 0;  // by idle pages to a later generation, since that sweep
};

// The process's arena. Pages move only under both locks, and the second is enough for the arena's
// records. fork() holds the first throughout. The second is taken from inside allocators, so it is
// never held while waiting for anything of the program's.
struct SharingState {
  Mutex registration_mutex;
  Mutex pages_mutex;
  std::atomic<Arena*> arena{nullptr};
  // Calls of madvise() or mremap() that have looked for the arena's pages and are not done yet.
  std::atomic<uint32_t> calls_under_way{0};
};
extern SharingState sharing;

}  // namespace freeflow::ffl
