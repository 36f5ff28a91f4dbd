#include "tools/freeflow/vm/proxy/guest_request.h"

#include "core/host/request_parser.h"
#include "tools/freeflow/vm/link/framing.h"

namespace freeflow::vm {
namespace {

constexpr Refusal kBadPages{EINVAL,
                            "the list of pages is malformed; only `freeflow agent` may send one"};

template <typename... Kinds>
bool IsAnyOf(const abi::Request& request) {
  return (std::holds_alternative<Kinds>(request) || ...);
}

Verdict CheckKind(const abi::Request& request) {
  if (IsAnyOf<abi::AtRest, abi::Return, abi::ReturnRegion, abi::Resume, abi::GatherPages>(request))
    return Refusal{EPROTO, "only a virtual machine's host may make that request"};
  if (IsAnyOf<abi::OpenRelay, abi::OfferExport, abi::FetchExport, abi::AskForReclaim,
              abi::BorrowQueues, abi::FetchCard, abi::FetchLkey>(request))
    return Refusal{EOPNOTSUPP, "a virtual machine has no relay and no direct path"};
  return {};
}

// The first page's place in the file. None unless the run is all RAM.
std::optional<uint64_t> Translate(uint64_t first, uint64_t count, const RamLayout& ram) {
  if (first < ram.low_pages && count <= ram.low_pages - first) return first;
  const uint64_t above = first - ram.high_start;
  if (above < ram.high_pages && count <= ram.high_pages - above) return ram.low_pages + above;
  return std::nullopt;
}

Result<GuestMemory, Refusal> CheckMemory(const frames::Memory& frame, const RamLayout& ram) {
  const int count = frame.first_pages_size();
  if (count == 0 || count > kMaxRuns || count != frame.page_counts_size() || frame.length() == 0 ||
      frame.offset() + frame.length() < frame.offset())
    return kBadPages;
  GuestMemory memory{frame.offset(), frame.length()};
  memory.runs.reserve(count);
  uint64_t left = frame.length();
  for (int i = 0; i < count; ++i) {
    const uint64_t pages = frame.page_counts(i);
    if (pages == 0 || left == 0) return kBadPages;
    const std::optional<uint64_t> first = Translate(frame.first_pages(i), pages, ram);
    if (!first)
      return Refusal{
          EFAULT, "those pages are not in the virtual machine's RAM; copy them to ordinary memory"};
    const uint64_t lead = i == 0 ? frame.offset() % kPageBytes : 0;
    memory.runs.push_back({*first * kPageBytes + lead, std::min(left, pages * kPageBytes - lead)});
    left -= memory.runs.back().length;
  }
  if (left != 0) return kBadPages;
  return memory;
}

}  // namespace

Result<GuestRequest, Refusal> CheckRequest(const frames::Request& frame, const RamLayout& ram) {
  const Result<ParsedRequest, Refusal> parsed =
      ParseRequest(std::as_bytes(std::span(frame.packet())));
  if (!parsed) return parsed.error();
  if (!parsed->extents.empty()) return kBadPages;
  RETURN_IF_ERROR(CheckKind(parsed->request));
  if (!frame.has_memory()) return GuestRequest{parsed->request};
  Result<GuestMemory, Refusal> memory = CheckMemory(frame.memory(), ram);
  if (!memory) return memory.error();
  if (const auto* region = std::get_if<abi::RegisterMemory>(&parsed->request))
    memory->access = region->access;
  return GuestRequest{parsed->request, std::move(*memory)};
}

}  // namespace freeflow::vm
