#include "ffl/memory/arena/admission.h"

#include <sys/mman.h>

#include <algorithm>

#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {
namespace {

// Each run of idle pages costs two mappings, of which a process may have about 65,000. So once
// there are a few, a move takes along the gap to its neighbour, and the more there are, the wider a
// gap.
constexpr size_t kRunsWithoutGaps = 4;
constexpr uint64_t kGapBytesPerRun = 4 * kPageSize;
constexpr uint64_t kMaxGapBytes = uint64_t{1} << 20;

uint64_t WidestGap(const Arena& arena) {
  if (arena.idle().size() <= kRunsWithoutGaps || sharing.calls_under_way != 0) return 0;
  return std::min(kMaxGapBytes, arena.idle().size() * kGapBytesPerRun);
}

// The plain memory between a move and the arena's next pages, among those addresses beside it.
std::optional<PageMove> FindGap(const Arena& arena, const PageMove& move, Range beside) {
  if (beside.start > beside.end || !arena.MayContain(beside)) return std::nullopt;
  std::vector<Mapping> mappings = MappingsIn(beside).value_or(std::vector<Mapping>{});
  if (beside.end == move.pages.start) std::ranges::reverse(mappings);
  if (mappings.size() < 2) return std::nullopt;
  const Mapping& gap = mappings[0];
  const Mapping& neighbour = mappings[1];
  const uint64_t shift = move.offset - move.pages.start;
  const bool fills = (gap.end == move.pages.start && gap.start == neighbour.end) ||
                     (gap.start == move.pages.end && gap.end == neighbour.start);
  const bool is_plain = !gap.shared && gap.protection == (PROT_READ | PROT_WRITE) &&
                        (gap.name.empty() || gap.name == "[heap]");
  if (!fills || !is_plain || !arena.Contains(neighbour) ||
      neighbour.offset - neighbour.start != shift ||
      !arena.IsFree({gap.start + shift, gap.end + shift})) {
    return std::nullopt;
  }
  return PageMove{.pages = gap.range(),
                  .protection = gap.protection,
                  .offset = gap.start + shift,
                  .is_gap = true};
}

void AddGaps(const Arena& arena, Range region, std::vector<PageMove>& moves) {
  const uint64_t reach = WidestGap(arena) + kPageSize;
  if (reach == kPageSize) return;
  if (moves.back().pages.end == region.end) {
    if (const auto gap = FindGap(arena, moves.back(), {region.end, region.end + reach}))
      moves.push_back(*gap);
  }
  if (moves.front().pages.start == region.start) {
    if (const auto gap = FindGap(arena, moves.front(), {region.start - reach, region.start}))
      moves.insert(moves.begin(), *gap);
  }
}

PageTraits TraitsOf(const PageMove& move, std::span<const Mapping> mappings) {
  // A debugger cannot set a breakpoint in shared code.
  PageTraits traits{.advice = move.advice,
                    .never_idle = (move.protection & PROT_EXEC) != 0,
                    .may_be_hole = move.is_gap};
  const auto mapping = std::ranges::find_if(
      mappings, [&](const Mapping& candidate) { return candidate.range().Overlaps(move.pages); });
  if (mapping == mappings.end() || mapping->file.inode == 0 || move.page_bytes != kPageSize ||
      mapping->name == "/dev/zero") {
    return traits;
  }
  traits.origin = std::make_shared<Mapping>(*mapping);
  traits.origin_shift = mapping->offset + (move.pages.start - mapping->start) - move.offset;
  return traits;
}

MoveResult MoveAndRecord(Arena& arena, std::span<PageMove> moves, std::span<const Mapping> mappings,
                         Effort effort) {
  const MoveResult result = MoveIntoFile(arena.fd(), moves, effort);
  for (const PageMove& move : moves) {
    const uint64_t unmoved = move.pages.length() - move.moved;
    if (move.moved != 0)
      arena.Add({move.offset, move.offset + move.moved}, TraitsOf(move, mappings));
    if (unmoved != 0) PunchHole(arena.fd(), move.offset + move.moved, unmoved);
  }
  return result;
}

}  // namespace

// The mover reads a mapping's advice by comparing two of its pages, so the last part has two.
void AppendInParts(PageMove move, std::vector<PageMove>& moves) {
  const uint64_t most = std::max(kMaxMoveBytes, move.page_bytes);
  while (move.pages.length() > most + kPageSize) {
    moves.push_back(move.CutToOffsets({move.offset, move.offset + most}));
    move = move.CutToOffsets({move.offset + most, move.offsets().end});
    move.is_whole_region = false;
  }
  moves.push_back(move);
}

MoveResult Admit(Arena& arena, std::span<const Mapping> mappings, bool is_page_aligned,
                 Effort effort) {
  std::vector<PageMove> moves;
  for (const Mapping& mapping : mappings) {
    if (mapping.shared) continue;
    const uint64_t page = mapping.page_bytes;
    const Range whole{mapping.start / page * page, (mapping.end + page - 1) / page * page};
    const std::optional<uint64_t> offset = arena.FindPlace(whole);
    if (!offset) return MoveResult::kNoPlace;
    AppendInParts({.pages = whole,
                   .protection = mapping.protection,
                   .offset = *offset,
                   .private_file = mapping.file,
                   .page_bytes = page,
                   .is_whole_region = is_page_aligned && mappings.size() == 1},
                  moves);
  }
  std::vector<PageMove> with_gaps = moves;
  AddGaps(arena, {mappings.front().start, mappings.back().end}, with_gaps);
  if (with_gaps.size() != moves.size()) {
    // Whatever keeps a gap from moving is no reason to refuse the region.
    if (MoveAndRecord(arena, with_gaps, mappings, Effort::kIfEasy) == MoveResult::kDone)
      return MoveResult::kDone;
    if (std::ranges::any_of(with_gaps, &PageMove::moved)) return MoveResult::kChanged;
  }
  return MoveAndRecord(arena, moves, mappings, effort);
}

}  // namespace freeflow::ffl
