#include "ffl/interpose/private_pages.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>

#include "ffl/memory/files/mapped_file.h"
#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {

std::vector<PageMove> ArenaPartsOf(Range pages) {
  const Arena* arena = sharing.arena;
  if (arena == nullptr || pages.start % kPageSize != 0 || pages.end <= pages.start ||
      !arena->MayContain(pages)) {
    return {};
  }
  return arena->MappedIn(pages).value_or(std::vector<PageMove>{});
}

int64_t MapAsPrivate(const PageMove& part, Range pages, int placement) {
  const PageSettings settings = PageSettings::Of(part.pages.start);
  const PageTraits traits = sharing.arena.load()->TraitsAt(part.offset);
  std::optional<MappedFile> origin;
  if (traits.origin && origin.emplace(*traits.origin, O_RDONLY, Effort::kUtmost).fd() < 0) {
    Warn(
        "memory that has been registered cannot return to the file that it was mapped from; keep "
        "that file open, or under its name: ",
        traits.origin->name);
    return -EINVAL;
  }
  const uint64_t offset = part.offset + (pages.start - part.pages.start) + traits.origin_shift;
  const int64_t mapped = Syscall(SYS_mmap, pages.start, pages.length(), part.protection,
                                 MAP_PRIVATE | placement | (origin ? 0 : MAP_ANONYMOUS),
                                 origin ? origin->fd() : -1, origin ? offset : 0);
  if (mapped < 0) return mapped;
  part.advice.ApplyTo(pages);
  if (settings.has_policy()) settings.ApplyPolicyTo(pages);
  settings.ApplyProtectionTo(pages, part.protection);
  settings.ApplyLockTo(pages);
  return mapped;
}

}  // namespace freeflow::ffl
