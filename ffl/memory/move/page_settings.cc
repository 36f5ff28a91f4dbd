// /proc/self/smaps has all of this, but to reach one mapping it walks the page tables of all below
// it, which takes milliseconds for each gigabyte. So the advice is found by trial instead: advice
// that a page does not have yet splits it off from its neighbour.
#include "ffl/memory/move/page_settings.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <optional>

#include "ffl/memory/proc/proc_text.h"
#include "ffl/runtime/proc_file.h"

namespace freeflow::ffl {
namespace {

constexpr int kNone = -1;

// Values of which a page has at most one.
struct Group {
  std::array<int, 2> values;
  std::array<std::string_view, 2> flags;  // in smaps
  int neutral;
};

// The first two concern fork(). The last has no way back to neutral.
constexpr std::array kGroups = std::to_array<Group>({
    {{MADV_DONTFORK, kNone}, {" dc"}, MADV_DOFORK},
    {{MADV_WIPEONFORK, kNone}, {" wf"}, MADV_KEEPONFORK},
    {{MADV_DONTDUMP, kNone}, {" dd"}, MADV_DODUMP},
    {{MADV_MERGEABLE, kNone}, {" mg"}, MADV_UNMERGEABLE},
    {{MADV_RANDOM, MADV_SEQUENTIAL}, {" rr", " sr"}, MADV_NORMAL},
    {{MADV_HUGEPAGE, MADV_NOHUGEPAGE}, {" hg", " nh"}, kNone},
});
constexpr size_t kForkGroups = 2;

std::atomic<bool> has_userfaultfd{false};

constexpr uint16_t BitOf(size_t group, size_t choice) { return 1U << (2 * group + choice); }

// Calls `visit` with the line of that name, for the mapping at `address`.
template <typename Visit>
void ReadSmapsField(uintptr_t address, std::string_view name, Visit visit) {
  bool inside = false;
  ForEachLineOf("/proc/thread-self/smaps", [&](std::string_view line) {
    if (inside && line.starts_with(name)) {
      visit(line.substr(name.size()));
      return false;
    }
    // The name of a field starts with a capital, and an address never does.
    if (line.empty() || (line[0] >= 'A' && line[0] <= 'Z')) return true;
    const Mapping mapping = ParseMapsLine(line);
    inside = mapping.range().Overlaps({address, address + 1});
    return mapping.start <= address;
  });
}

// The group's bits for `page`, which is in one mapping with the other page of the pair at `pair`.
// None if the trial has failed.
std::optional<uint16_t> Probe(uintptr_t page, uintptr_t pair, size_t index) {
  const Group& group = kGroups[index];
  for (size_t choice = 0; choice < 2 && group.values[choice] != kNone; ++choice) {
    const int64_t result = Syscall(SYS_madvise, page, kPageSize, group.values[choice]);
    if (result == -EINVAL) return 0;  // not in this kernel, or not for such a mapping
    if (result != 0) return std::nullopt;
    if (IsJoinedToNextPage(pair)) return BitOf(index, choice);
  }
  if (group.neutral == kNone) return 0;
  Syscall(SYS_madvise, page, kPageSize, group.neutral);
  return IsJoinedToNextPage(pair) ? std::optional<uint16_t>(0) : std::nullopt;
}

bool UsesProtectionKeys() {
  alignas(kPageSize) static const std::array<char, kPageSize> kAnyPage{1};
  // Keys are given out from 1 on, and one that is not in use is refused.
  if (Syscall(SYS_pkey_mprotect, &kAnyPage, kPageSize, PROT_READ, 1) != 0) return false;
  Syscall(SYS_pkey_mprotect, &kAnyPage, kPageSize, PROT_READ, 0);
  return true;
}

}  // namespace

bool Advice::Has(int value) const {
  Advice only;
  return only.Take(value) && (bits_ & only.bits_) != 0;
}

bool Advice::Take(int value) {
  for (size_t index = 0; index < kGroups.size() && value != kNone; ++index) {
    const Group& group = kGroups[index];
    const size_t choice = std::ranges::find(group.values, value) - group.values.begin();
    if (choice == 2 && value != group.neutral) continue;
    bits_ &= ~(BitOf(index, 0) | BitOf(index, 1));
    if (choice != 2) bits_ |= BitOf(index, choice);
    return true;
  }
  return false;
}

void Advice::ApplyTo(Range pages) const {
  for (size_t bit = 0; bit < 2 * kGroups.size(); ++bit) {
    if ((bits_ >> bit & 1) != 0)
      Syscall(SYS_madvise, pages.start, pages.length(), kGroups[bit / 2].values[bit % 2]);
  }
}

Advice Advice::OnForkOf(const Mapping& mapping) { return Read(mapping, kForkGroups); }

Advice Advice::Of(const Mapping& mapping) { return Read(mapping, kGroups.size()); }

Advice Advice::Read(const Mapping& mapping, size_t groups) {
  const uintptr_t page = mapping.start;
  const uintptr_t pair = page + kPageSize < mapping.whole_end ? page : page - kPageSize;
  Advice advice;
  bool known = pair >= mapping.whole_start && mapping.page_bytes == kPageSize;
  for (size_t index = 0; known && index < groups; ++index) {
    const std::optional<uint16_t> bits = Probe(page, pair, index);
    known = bits.has_value();
    advice.bits_ |= bits.value_or(0);
  }
  if (known) return advice;
  advice = {};
  ReadSmapsField(mapping.end - kPageSize, "VmFlags:", [&](std::string_view flags) {
    for (size_t bit = 0; bit < 2 * groups; ++bit) {
      const std::string_view flag = kGroups[bit / 2].flags[bit % 2];
      if (!flag.empty() && flags.find(flag) != flags.npos) advice.bits_ |= 1U << bit;
    }
  });
  return advice;
}

bool PageSettings::IsLocked(uintptr_t address) {
  return Syscall(SYS_msync, address, kPageSize, MS_INVALIDATE) == -EBUSY;
}

PageSettings PageSettings::Of(uintptr_t address) {
  PageSettings settings;
  settings.locked_ = IsLocked(address);
  Syscall(SYS_get_mempolicy, &settings.policy_, settings.nodes_.data(), sizeof nodes_ * 8, address,
          MPOL_F_ADDR);
  if (UsesProtectionKeys()) {
    ReadSmapsField(address, "ProtectionKey:", [&](std::string_view key) {
      settings.key_ = static_cast<int>(TakeNumber(key));
    });
  }
  return settings;
}

void PageSettings::ApplyPolicyTo(Range pages) const {
  Syscall(SYS_mbind, pages.start, pages.length(), policy_, nodes_.data(), sizeof nodes_ * 8, 0);
}

void PageSettings::ApplyProtectionTo(Range pages, int protection) const {
  Syscall(key_ == 0 ? SYS_mprotect : SYS_pkey_mprotect, pages.start, pages.length(), protection,
          key_);
}

// Under mlockall(MCL_FUTURE), a new mapping is locked from the start.
void PageSettings::ApplyLockTo(Range pages) const {
  Syscall(locked_ ? SYS_mlock : SYS_munlock, pages.start, pages.length());
}

bool IsWatchedByUserfaultfd(const Mapping& mapping) {
  bool watched = false;
  if (!has_userfaultfd) return false;
  ReadSmapsField(mapping.start, "VmFlags:", [&](std::string_view flags) {
    for (const std::string_view flag : {" um", " uw", " ui"})
      watched = watched || flags.find(flag) != flags.npos;
  });
  return watched;
}

void NoteUserfaultfd() { has_userfaultfd = true; }

}  // namespace freeflow::ffl
