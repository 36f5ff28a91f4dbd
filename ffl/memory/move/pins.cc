#include "ffl/memory/move/pins.h"

#include <sys/mman.h>
#include <sys/utsname.h>

#include <bitset>

#include "ffl/memory/proc/proc_text.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/helper_process.h"
#include "ffl/runtime/proc_file.h"
#include "ffl/runtime/side_stack.h"

namespace freeflow::ffl {
namespace {

constexpr uint64_t kHugePage = uint64_t{2} << 20;

// The library's own (ffl/card/). Through them the process pins nothing.
constexpr std::string_view kDoorbellPages = "/dev/infiniband/uverbs";

// With more shared mappings than this, listing them for every move would make registration
// quadratic.
constexpr size_t kManyMappings = 1000;
constexpr uint32_t kMostReuses = 256;
Pinners last_found;
uint64_t last_other_pages = 0;
std::atomic<uint32_t> reuses_left{0};

// The size of all mappings but the private, writable ones. A new ring or device changes it.
uint64_t CountOtherPages() {
  std::array<char, 128> buffer;
  std::string_view statm = ReadStart(AT_FDCWD, "/proc/thread-self/statm", buffer);
  const uint64_t size = TakeNumber(statm);
  for (int field = 0; field < 4; ++field) TakeNumber(statm);
  return size - TakeNumber(statm);
}

bool HasCountedPins() {
  bool pinned = false;
  ForEachLineOf("/proc/thread-self/status", [&](std::string_view line) {
    if (!line.starts_with("VmPin:")) return true;
    line.remove_prefix(6);
    pinned = TakeNumber(line) != 0;
    return false;
  });
  return pinned;
}

// fork() copies the page tables of all private memory, and write-protects it. So while this lives,
// the large mappings are kept from a child, but for the huge pages that `spared` touches.
class ForkShield {
 public:
  explicit ForkShield(Range spared) {
    const Range below{0, spared.start / kHugePage * kHugePage};
    const Range above{(spared.end + kHugePage - 1) / kHugePage * kHugePage, kAddressSpaceEnd};
    ForEachMapping(kAddressSpace, [&](const Mapping& mapping) {
      if (mapping.shared || mapping.length() < 4 * kHugePage) return;
      const Range inner{mapping.start / kHugePage * kHugePage + kHugePage,
                        (mapping.end - 1) / kHugePage * kHugePage};
      for (const Range side : {below, above}) {
        if (inner.Overlaps(side)) Cover(inner.CutTo(side));
      }
    });
  }
  ForkShield(const ForkShield&) = delete;
  ForkShield& operator=(const ForkShield&) = delete;
  ~ForkShield() {
    for (const Range pages : std::span(covered_).first(count_))
      Syscall(SYS_madvise, pages.start, pages.length(), MADV_DOFORK);
  }

 private:
  // If the page before them stays in the same mapping, they had that advice already.
  void Cover(Range pages) {
    if (count_ == covered_.size() || !IsJoinedToNextPage(pages.start - kPageSize)) return;
    Syscall(SYS_madvise, pages.start, pages.length(), MADV_DONTFORK);
    if (!IsJoinedToNextPage(pages.start - kPageSize)) covered_[count_++] = pages;
  }

  std::array<Range, 4096> covered_;
  size_t count_ = 0;
};

Pins ReadExclusivePages(int64_t pagemap, Range pages) {
  constexpr uint64_t kExclusive = uint64_t{1} << 56;
  constexpr uint64_t kOfFile = uint64_t{1} << 61;
  std::array<uint64_t, 1024> entries;
  for (uint64_t page = pages.start / kPageSize; page < pages.end / kPageSize;) {
    const std::span some =
        std::span(entries).first(std::min<uint64_t>(entries.size(), pages.end / kPageSize - page));
    if (Syscall(SYS_pread64, pagemap, some.data(), some.size_bytes(), page * sizeof(uint64_t)) !=
        static_cast<int64_t>(some.size_bytes())) {
      return Pins::kUnknown;
    }
    for (const uint64_t entry : some) {
      if ((entry & (kExclusive | kOfFile)) == kExclusive) return Pins::kSome;
    }
    page += some.size();
  }
  return Pins::kNone;
}

SideStack check_stack;
std::span<const PageMove> checked_moves;
Pins check_result = Pins::kUnknown;

// A forked child shares all private pages but the pinned ones, which it gets copies of
// (copy_present_page). This runs in a helper, since the kernel writes to a thread's own block when
// it is scheduled, which would unshare that page too.
void CheckBesideChild() {
  const int64_t pagemap = Syscall(SYS_open, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (pagemap < 0) return;
  const int64_t child = Syscall(SYS_clone, CLONE_FILES | CLONE_UNTRACED);
  if (child == 0) {
    Nap(10 * kSecond);  // in case its parent is killed
    Syscall(SYS_exit, 0);
  }
  if (child > 0) {
    check_result = Pins::kNone;
    for (const PageMove& move : checked_moves) {
      if (check_result == Pins::kNone) check_result = ReadExclusivePages(pagemap, move.pages);
    }
    Syscall(SYS_kill, child, SIGKILL);
    AwaitHelper(child);
  }
  Syscall(SYS_close, pagemap);
}

}  // namespace

Pinners FindPinners() {
  const uint64_t other_pages = CountOtherPages();
  if (last_found.mappings > kManyMappings && other_pages == last_other_pages && reuses_left != 0) {
    --reuses_left;
    return last_found;
  }
  reuses_left = kMostReuses;
  Pinners found;
  const bool known = ForEachMapping(
      kAddressSpace,
      [&](const Mapping& mapping) {
        ++found.mappings;
        const std::string_view name = mapping.name;
        if (name.starts_with("/[aio]") || name == "anon_inode:[io_uring]") {
          found.io = true;
        } else if (name.starts_with("anon_inode:") || name.starts_with("socket:") ||
                   (mapping.IsOfDevice() && !name.starts_with(kDoorbellPages))) {
          found.device = true;
        }
      },
      Which::kShared);
  found.io = found.io || !known;
  found.device = found.device || (!found.io && HasCountedPins());
  last_other_pages = other_pages;
  return last_found = found;
}

void NoteOwnMappings() {
  if (last_found.mappings > kManyMappings) last_other_pages = CountOtherPages();
}

void NotePossiblePinner() { reuses_left = 0; }

bool PreparePinCheck() { return check_stack.Top() != nullptr; }

Pins FindPins(std::span<const PageMove> moves) {
  const ForkShield shield({moves.front().pages.start, moves.back().pages.end});
  const auto advise = [&](int kept_from_child, int value) {
    for (const PageMove& move : moves) {
      if (move.advice.Has(kept_from_child))
        Syscall(SYS_madvise, move.pages.start, move.pages.length(), value);
    }
  };
  advise(MADV_DONTFORK, MADV_DOFORK);
  advise(MADV_WIPEONFORK, MADV_KEEPONFORK);
  checked_moves = moves;
  check_result = Pins::kUnknown;
  std::atomic<uint32_t> unused{0};
  const int64_t helper = StartHelper(CheckBesideChild, check_stack.Top(), unused);
  if (helper > 0) AwaitHelper(helper);
  advise(MADV_DONTFORK, MADV_DONTFORK);
  advise(MADV_WIPEONFORK, MADV_WIPEONFORK);
  return check_result;
}

bool HidesIoPins() {
  utsname system{};
  Syscall(SYS_uname, &system);
  std::string_view release(system.release, sizeof system.release);
  const uint64_t major_number = TakeNumber(release);
  return std::pair(major_number, TakeNumber(release)) < std::pair<uint64_t, uint64_t>(6, 5);
}

bool AwaitIdleDisks(int64_t deadline) {
  std::bitset<16384> was_idle;
  for (;; Nap(kMillisecond / 4)) {
    bool all = true;
    size_t disk = 0;
    const bool known = ForEachLineOf("/proc/diskstats", [&](std::string_view line) {
      TakeNumber(line);
      TakeNumber(line);
      line.remove_prefix(line.find(' ') + 1);
      for (int field = 0; field < 8; ++field) TakeNumber(line);
      if (TakeNumber(line) == 0) was_idle[disk] = true;
      all = all && was_idle[disk];
      return ++disk < was_idle.size();
    });
    if (known && all) return true;
    if (!known || NowNanoseconds() >= deadline) return false;
  }
}

// Such a buffer has a line like "    0: 0x7f0000000000/65536".
bool HasFixedBufferIn(Range pages) {
  bool found = false;
  ForEachDescriptor([&](int fd) {
    std::array<char, 32> link{};
    Syscall(SYS_readlink, NumberedPath("/proc/thread-self/fd/", fd).c_str(), link.data(),
            link.size() - 1);
    if (std::string_view(link.data()) != "anon_inode:[io_uring]") return true;
    ForEachLineOf(NumberedPath("/proc/thread-self/fdinfo/", fd).c_str(),
                  [&](std::string_view line) {
                    TakeNumber(line);
                    if (!line.starts_with(" 0x")) return true;
                    const uint64_t start = TakeNumber(line, 16);
                    found = pages.Overlaps({start, start + TakeNumber(line)});
                    return !found;
                  });
    return !found;
  });
  return found;
}

}  // namespace freeflow::ffl
