#include "ffr/memory/gathering.h"

#include <cerrno>

namespace freeflow::router {
namespace {

constexpr Refusal kBadRuns{EINVAL,
                           "the runs do not add up, or lie outside the virtual machine's RAM"};
constexpr Refusal kTooManyRuns{
    ENOMEM,
    "the virtual machine's regions would lie in over 4,194,304 runs of pages; put them on huge "
    "pages, or deregister some"};
constexpr Refusal kTooScattered{
    ENOMEM,
    "a virtual machine's rings, and on a verbs device the region that it registers, may lie in "
    "9,216 runs of pages together; use huge pages, or register the region in parts"};
static_assert(kContainerRuns == 4'194'304 && kContainerMappings == 9216);

}  // namespace

Verdict Gathering::Begin(Whole& whole, MemoryMapper& mapper, bool is_pinned) {
  const abi::GatherPages& request = whole.request;
  if (request.runs == 0 || request.bytes == 0 || request.bytes > kContainerMappedBytes)
    return kBadRuns;
  whole.runs = mapper.NewRuns(request.runs, whole.ram.mapping);
  if (!whole.runs) return kTooManyRuns;
  if (request.runs == 1 || (request.is_ring == 0 && !is_pinned)) return {};
  whole.joined = mapper.Reserve(PageUp(whole.lead_bytes + request.bytes), request.runs);
  return whole.joined ? Verdict() : kTooScattered;
}

Verdict Gathering::Append(Whole& whole, MemoryMapper& mapper, const abi::Extent& extent,
                          const MemorySource& source) {
  PageRuns& runs = *whole.runs;
  const uint64_t position = whole.lead_bytes + runs.size();
  const bool is_aligned = runs.count() == 0 || (position | extent.offset) % PageSize() == 0;
  if (!is_aligned || runs.count() == whole.request.runs || extent.length == 0 ||
      extent.length > whole.request.bytes - runs.size() || extent.offset > whole.ram.size ||
      extent.length > whole.ram.size - extent.offset)
    return kBadRuns;
  runs.Add({whole.ram.data + extent.offset, extent.length});
  if (!whole.joined) return {};
  return mapper.Place(*whole.joined, PageDown(position), extent, source, /*is_pinned=*/false);
}

Verdict Gathering::Add(MemoryMapper& mapper, const abi::GatherPages& request,
                       std::span<const abi::Extent> extents, std::span<const os::UniqueFd> files,
                       const MemoryRequest& terms) {
  std::optional<Whole> whole = std::exchange(whole_, std::nullopt);
  if (extents.empty() || files.size() != 1) return kBadRuns;
  // All of the RAM must be as safe to touch as a ring is.
  const MemoryRequest as_ring{MemoryUse::kRing, terms.peer};
  const Result<MemorySource, Refusal> source = InspectSource({}, files, as_ring);
  if (!source) return source.error();
  const Result<SharedMemory, Refusal> ram =
      mapper.Map(std::array{abi::Extent{.length = source->size_bytes}}, files, as_ring);
  if (!ram) return ram.error();
  if (request.is_first != 0) {
    whole = Whole{.request = request, .ram = *ram, .lead_bytes = extents[0].offset % PageSize()};
    RETURN_IF_ERROR(Begin(*whole, mapper, terms.is_pinned));
  }
  if (!whole || whole->ram.data != ram->data) return kBadRuns;
  for (const abi::Extent& extent : extents)
    RETURN_IF_ERROR(Append(*whole, mapper, extent, *source));
  whole_ = std::move(whole);
  return {};
}

Result<SharedMemory, Refusal> Gathering::Take(const abi::Extent& extent, MemoryUse use) {
  const std::optional<Whole> whole = std::exchange(whole_, std::nullopt);
  if (!whole || extent.length != whole->request.bytes || extent.length != whole->runs->size() ||
      (use == MemoryUse::kRing) != (whole->request.is_ring != 0))
    return kBadRuns;
  if (whole->runs->count() == 1)
    return SharedMemory{whole->runs->PieceAt(0, 1).data(), extent.length, whole->ram.mapping};
  std::byte* joined = whole->joined ? whole->joined->data() + whole->lead_bytes : nullptr;
  if (use == MemoryUse::kRing) return SharedMemory{joined, extent.length, whole->joined};
  return SharedMemory{.size = extent.length,
                      .mapping = whole->runs,
                      .runs = whole->runs.get(),
                      .joined = {whole->joined, joined}};
}

}  // namespace freeflow::router
