// What a guest sends to its proxy: any bytes as the stream, and as the numbers of a sound request.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "tools/freeflow/vm/link/packets.h"
#include "tools/freeflow/vm/proxy/router_calls.h"

namespace freeflow::test {
namespace {

using vm::kPageBytes;

constexpr vm::RamLayout kRam{.low_pages = 100, .high_start = 128, .high_pages = 64};
constexpr uint64_t kRamBytes = (kRam.low_pages + kRam.high_pages) * kPageBytes;

void Expect(bool holds) {
  if (!holds) std::abort();
}

void CheckRuns(const vm::frames::Request& frame) {
  const Result<vm::GuestRequest, Refusal> checked = vm::CheckRequest(frame, kRam);
  if (!checked) return;
  const vm::GuestMemory& memory = checked->memory;
  uint64_t length = 0;
  for (const vm::Run& run : memory.runs) {
    Expect(run.length != 0 && run.offset < kRamBytes && run.length <= kRamBytes - run.offset);
    Expect(run.offset % kPageBytes == (memory.origin + length) % kPageBytes);
    length += run.length;
  }
  Expect(length == memory.length);
  vm::RouterCalls::Batch().Add(checked->request, memory, -1);
}

void FuzzStream(std::string_view bytes) {
  vm::Deframer deframer;
  deframer.Feed(bytes, [](std::string_view frame) {
    vm::frames::FromGuest parsed;
    if (parsed.ParseFromArray(frame.data(), static_cast<int>(frame.size())))
      CheckRuns(parsed.request());
  });
  // Whatever came before it, a frame arrives whole.
  std::string stream;
  std::string last;
  vm::AppendFrame(bytes, stream);
  deframer.Feed(stream, [&](std::string_view frame) { last = frame; });
  Expect(last == bytes);
}

void FuzzRequest(FuzzedDataProvider input) {
  const auto number = [&] {
    return input.ConsumeBool() ? input.ConsumeIntegral<uint64_t>()
                               : input.ConsumeIntegral<uint8_t>();
  };
  vm::frames::Request frame;
  frame.set_packet(vm::PacketOf(abi::RegisterMemory{}));
  vm::frames::Memory& memory = *frame.mutable_memory();
  memory.set_offset(number());
  uint64_t length = -number() - memory.offset() % kPageBytes;
  while (input.remaining_bytes() != 0) {
    const auto pages = static_cast<uint32_t>(number());
    memory.add_first_pages(number());
    memory.add_page_counts(pages);
    memory.set_length(length += pages * kPageBytes);
    CheckRuns(frame);
  }
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::FuzzStream({reinterpret_cast<const char*>(data), size});
  freeflow::test::FuzzRequest({data, size});
  return 0;
}
