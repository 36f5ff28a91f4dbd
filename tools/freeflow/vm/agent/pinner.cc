#include "tools/freeflow/vm/agent/pinner.h"

#include <fcntl.h>
#include <sys/mman.h>

namespace freeflow::vm {
namespace {

using router::PageDown;
using router::PageUp;

constexpr uint64_t kHugePageBytes = uint64_t{2} << 20;
// Reclaim can unmap a pinned page before its address is read. A short piece then starts again.
constexpr uint64_t kPieceBytes = uint64_t{32} << 20;
constexpr int kTriesForPiece = 32;

constexpr Refusal kCannotPin{EFAULT,
                             "the guest's kernel pins no MAP_SHARED file on a disk for writing; "
                             "register it for reading, or put it on tmpfs"};
constexpr Refusal kCannotHold{ENOMEM, "the guest cannot pin those pages; free some of its memory"};
constexpr Refusal kTooScattered{
    ENOMEM,
    "that region lies in over 1,048,576 runs of pages; use huge pages, or register it in parts"};
static_assert(kMaxRuns == 1'048'576);

void AddPage(uint64_t page, frames::Memory& memory) {
  const int last = memory.first_pages_size() - 1;
  if (last >= 0 && memory.first_pages(last) + memory.page_counts(last) == page)
    return memory.set_page_counts(last, memory.page_counts(last) + 1);
  memory.add_first_pages(page);
  memory.add_page_counts(1);
}

}  // namespace

Pinner::Pinner(EventLoop& loop)
    : loop_(loop),
      mapper_(janitor_, std::make_shared<router::MappingBudget>(router::kRouterMappings,
                                                                router::kRouterMappedBytes)),
      pagemap_(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) {}

Result<> Pinner::Check() {
  alignas(kPageBytes) static std::array<std::byte, kPageBytes> page;
  const Result<PinTable::Pinned> pin = table_.Pin(page, /*for_writing=*/true);
  if (!pin)
    return Failure{pin.error().message +
                   "; the guest needs Linux 5.19, with kernel.io_uring_disabled below 2"};
  const std::vector<uint64_t> found = FindPages(page);
  if (found.empty() || found[0] == 0)
    return Failure{
        "cannot read pages' addresses in /proc/self/pagemap; the agent needs CAP_SYS_ADMIN"};
  return {};
}

void Pinner::Pin(Job job, Done done) {
  thread_.Do([this, job = std::make_shared<Job>(std::move(job)), done = std::move(done)] {
    const auto result = std::make_shared<Result<Pinned, Refusal>>(PinNow(*job));
    janitor_.Discard(std::move(job->files));
    loop_.Soon([done, result] { done(std::move(*result)); });
  });
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the std::function owns it

Result<Pinner::Pinned, Refusal> Pinner::PinNow(const Job& job) {
  const std::vector<abi::Extent>& extents = job.request.extents;
  const router::MemoryUse use = router::UseOf(job.request.request);
  const Result<SharedMemory, Refusal> mapped =
      mapper_.Map(extents, job.files, {use, job.peer, /*is_pinned=*/true});
  if (!mapped) return mapped.error();
  if (use == router::MemoryUse::kRing) CollapseRings(job);

  const std::shared_ptr<Pieces> pieces(
      new Pieces, [this](Pieces* unused) { thread_.Discard(std::unique_ptr<Pieces>(unused)); });
  Pinned pinned{pieces};
  pinned.memory.set_offset(extents[0].offset);
  pinned.memory.set_length(mapped->size);
  std::byte* next = mapped->data - extents[0].offset % kPageBytes;
  for (const abi::Extent& extent : extents) {
    for (uint64_t left = PageUp(extent.offset + extent.length) - PageDown(extent.offset);
         left != 0;) {
      const uint64_t length = std::min(left, kPieceBytes);
      RETURN_IF_ERROR(PinPiece({next, length}, use != router::MemoryUse::kReadOnlyRegion, *pieces,
                               pinned.memory));
      if (pinned.memory.first_pages_size() > kMaxRuns) return kTooScattered;
      next += length;
      left -= length;
    }
  }
  return pinned;
}

// Nothing touches the pages between the two steps. If the program has punched a hole meanwhile, a
// touch would bring a page that is not pinned.
Verdict Pinner::PinPiece(std::span<std::byte> pages, bool for_writing, Pieces& pieces,
                         frames::Memory& memory) {
  for (int tries = 0; tries < kTriesForPiece; ++tries) {
    const Result<PinTable::Pinned> pin = table_.Pin(pages, for_writing);
    if (!pin)
      return pin.error().code == EFAULT || pin.error().code == EOPNOTSUPP ? kCannotPin
                                                                          : kCannotHold;
    const std::vector<uint64_t> found = FindPages(pages);
    if (found.empty()) continue;
    for (const uint64_t page : found) AddPage(page, memory);
    pieces.push_back(*pin);
    return {};
  }
  return kCannotHold;
}

std::vector<uint64_t> Pinner::FindPages(std::span<std::byte> pages) const {
  constexpr uint64_t kPresent = uint64_t{1} << 63;
  constexpr uint64_t kNumberMask = (uint64_t{1} << 55) - 1;
  std::vector<uint64_t> entries(pages.size() / kPageBytes);
  const auto size = static_cast<ssize_t>(std::span(entries).size_bytes());
  const uint64_t at = reinterpret_cast<uintptr_t>(pages.data()) / kPageBytes * sizeof(uint64_t);
  if (pread(pagemap_.get(), entries.data(), size, static_cast<off_t>(at)) != size) return {};
  for (uint64_t& entry : entries) {
    if ((entry & kPresent) == 0) return {};
    entry &= kNumberMask;
  }
  return entries;
}

// The router needs a mapping for each run of a ring. So after its first 2 MiB of rings, a context
// gets huge pages if the kernel finds any. Pages that are pinned already stay as they are.
void Pinner::CollapseRings(const Job& job) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which glibc 2.36 lacks
  const abi::Extent& extent = job.request.extents[0];
  const uint64_t start = std::max(extent.offset / kHugePageBytes, uint64_t{1}) * kHugePageBytes;
  const uint64_t end =
      (extent.offset + extent.length + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
  const std::pair range{job.peer.session, end};
  if (end <= start || std::exchange(last_collapsed_, range) == range) return;
  // The mapping must be aligned as the file is.
  const size_t room_bytes = end - start + kHugePageBytes;
  void* room = mmap(nullptr, room_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return;
  void* aligned = room;
  size_t space = room_bytes;
  std::align(kHugePageBytes, end - start, aligned, space);
  if (mmap(aligned, end - start, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
           job.files[extent.source].get(), static_cast<off_t>(start)) != MAP_FAILED)
    madvise(aligned, end - start, kCollapse);
  munmap(room, room_bytes);
}

}  // namespace freeflow::vm
