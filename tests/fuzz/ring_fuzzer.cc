// Any bytes in a container's rings and doorbell page, at any moment.
#include <cstring>

#include "tests/fuzz/arena.h"

namespace freeflow::test {
namespace {

// Random words would never hit on a key, an address or a QP number.
uint32_t NextWord(FuzzedDataProvider& input, const Arena& arena) {
  const auto choice = input.ConsumeIntegral<uint8_t>();
  if (choice < 160) return choice % 17;
  if (choice < 224) return Raw(arena.keys[choice % arena.keys.size()]);
  return input.ConsumeIntegral<uint32_t>();
}

void FillWords(FuzzedDataProvider& input, const Arena& arena, std::byte* bytes, size_t size) {
  for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
    const uint32_t word = NextWord(input, arena);
    std::memcpy(bytes + at, &word, sizeof word);
  }
}

// Starts from a sound request, and replaces a few of its words.
void PostSend(FuzzedDataProvider& input, Arena& arena, Program::Qp& qp) {
  const Program::Region& region = arena.hostile.region;
  const abi::SendWqe entry{
      .opcode = Opcode{input.ConsumeIntegralInRange<uint8_t>(0, 16)},
      .flags = input.ConsumeIntegral<uint8_t>(),
      .count = 1,
      .remote_address =
          region.address + (uint64_t{input.ConsumeIntegralInRange<uint8_t>(0, 3)} << 32),
      .rkey = VirtualKey{NextWord(input, arena)}};
  std::vector<std::byte> payload;
  const auto append = [&](const auto& part) {
    std::ranges::copy(std::as_bytes(std::span(&part, 1)), std::back_inserter(payload));
  };
  if (qp.type == QpType::kUd) {
    append(abi::DatagramOperands{
        {.destination = arena.hostile.address, .is_global = 1, .port = abi::kPort}, qp.qpn});
  } else if (entry.opcode == Opcode::kBindWindow) {
    append(abi::BindOperands{64, arena.keys[1], NextWord(input, arena)});
  } else if (IsAtomic(entry.opcode)) {
    append(abi::AtomicOperands{});
  }
  append(region.Entry(0, NextWord(input, arena)));
  const uint32_t index = qp.sends.produced();
  if (!arena.hostile.PostSend(qp, entry, payload)) return;
  auto* slot = reinterpret_cast<std::byte*>(&qp.sends.slots().At<abi::SendWqe>(index));
  for (int changes = input.ConsumeIntegralInRange(0, 3); changes > 0; --changes) {
    FillWords(input, arena,
              slot + 4 * input.ConsumeIntegralInRange<size_t>(1, qp.sends.slots().stride / 4 - 1),
              4);
  }
}

void Scribble(FuzzedDataProvider& input, Arena& arena, const Program::Qp& qp) {
  const std::span<std::byte> memory = input.PickValueInArray(
      {std::span(qp.memory.data, qp.memory.size),
       std::span(arena.srq_memory.data, arena.srq_memory.size),
       std::span(arena.hostile.cq.memory.data, arena.hostile.cq.memory.size),
       std::span<std::byte>(std::as_writable_bytes(std::span(&arena.hostile.page(), 1)))});
  FillWords(input, arena,
            &memory[16 * input.ConsumeIntegralInRange<size_t>(0, memory.size() / 16 - 1)], 16);
  arena.hostile.RingDoorbell();
}

void Fuzz(FuzzedDataProvider input) {
  Arena arena(input);
  Party& hostile = arena.hostile;
  abi::WorkRingWriter<abi::ReceiveWqe> shared(
      abi::SrqLayout(4, 2).EntrySlots(arena.srq_memory.data),
      reinterpret_cast<abi::QpHeader*>(arena.srq_memory.data)->receives_retired);
  while (input.remaining_bytes() != 0) {
    Program::Qp& qp = arena.qps[input.ConsumeIntegralInRange<size_t>(0, arena.qps.size() - 1)];
    switch (input.ConsumeIntegralInRange(0, 5)) {
      case 0:
        PostSend(input, arena, qp);
        break;
      case 1:
        hostile.PostReceive(qp, 0,
                            {{hostile.region.address, NextWord(input, arena) * 8,
                              VirtualKey{NextWord(input, arena)}}});
        break;
      case 2:
        if (abi::ReceiveWqe* entry = shared.Reserve()) {
          FillWords(input, arena, reinterpret_cast<std::byte*>(entry), shared.slots().stride);
          shared.Publish();
          abi::MarkDoorbell(hostile.page(), abi::DoorbellOf(Arena::kSrq));
          hostile.RingDoorbell();
        }
        break;
      case 3:
        Scribble(input, arena, qp);
        break;
      case 4:
        hostile.SetState(qp, QpState{input.ConsumeIntegralInRange<uint8_t>(0, 6)});
        break;
      default:
        arena.cluster.RunFor(Duration(1 << input.ConsumeIntegralInRange(8, 22)));
    }
  }
  arena.cluster.RunFor(std::chrono::milliseconds(5));
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::Fuzz({data, size});
  return 0;
}
