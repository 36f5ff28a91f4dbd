// What a program has asked of its pages. The kernel keeps that with the mapping, so a move has to
// carry it over. Nothing here allocates.
#pragma once

#include <array>
#include <cstdint>

#include "ffl/memory/proc/address_space.h"

namespace freeflow::ffl {

// The lasting effects of madvise().
class Advice {
 public:
  // `value` is such as MADV_DONTFORK.
  bool Has(int value) const;
  // As madvise() with that value would change it. False if that is no lasting advice.
  bool Take(int value);
  void ApplyTo(Range pages) const;
  bool operator==(const Advice&) const = default;

  // Of a private mapping, with all threads held. The first reads only what concerns fork(). The
  // second may leave the first page with other advice, so that page must be about to be replaced.
  static Advice OnForkOf(const Mapping& mapping);
  static Advice Of(const Mapping& mapping);

 private:
  static Advice Read(const Mapping& mapping, size_t groups);

  uint16_t bits_ = 0;
};

// What the kernel can be asked for at any time.
class PageSettings {
 public:
  static PageSettings Of(uintptr_t address);
  static bool IsLocked(uintptr_t address);

  bool has_policy() const { return policy_ != 0; }
  // Before the pages are allocated.
  void ApplyPolicyTo(Range pages) const;
  // Once they have their contents.
  void ApplyProtectionTo(Range pages, int protection) const;
  void ApplyLockTo(Range pages) const;

 private:
  bool locked_ = false;
  int key_ = 0;
  int policy_ = 0;  // of NUMA
  std::array<uint64_t, 16> nodes_{};
};

// Replacing a mapping would end that watch, and wait for the watching thread.
bool IsWatchedByUserfaultfd(const Mapping& mapping);
// Until this is called, the process is taken to have none.
void NoteUserfaultfd();

}  // namespace freeflow::ffl
