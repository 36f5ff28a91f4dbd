// Any bytes as control packets.
#include <cstring>

#include "core/host/request_parser.h"
#include "tests/fuzz/arena.h"

namespace freeflow::test {
namespace {

template <size_t... kKinds>
constexpr auto BodySizes(std::index_sequence<kKinds...> /*kinds*/) {
  return std::array{sizeof(std::variant_alternative_t<kKinds, abi::Request>)...};
}

// Mostly well framed, with mostly small words, so that they name objects that exist.
std::vector<std::byte> NextPacket(FuzzedDataProvider& input) {
  constexpr auto kSizes = BodySizes(std::make_index_sequence<std::variant_size_v<abi::Request>>());
  const auto kind = input.ConsumeIntegralInRange<uint16_t>(0, kSizes.size());
  if (kind == kSizes.size()) return input.ConsumeBytes<std::byte>(input.ConsumeIntegral<uint8_t>());
  const abi::RequestHeader header{abi::kProtocolVersion, kind, 0};
  std::vector<std::byte> packet(sizeof header + kSizes.at(kind));
  std::memcpy(packet.data(), &header, sizeof header);
  for (size_t at = sizeof header; at < packet.size(); at += sizeof(uint32_t)) {
    const auto small = input.ConsumeIntegral<uint8_t>();
    const uint32_t word = small < 192 ? small % 12 : input.ConsumeIntegral<uint32_t>();
    std::memcpy(&packet[at], &word, sizeof word);
  }
  return packet;
}

void Fuzz(FuzzedDataProvider input) {
  Arena arena(input);
  arena.hostile.PostMessage(1);  // it waits for a receive throughout
  while (input.remaining_bytes() != 0) {
    const auto parsed = ParseRequest(NextPacket(input));
    if (parsed) {
      const abi::Reply reply = arena.hostile.Call(
          parsed->request, NewMemory(size_t{64} * input.ConsumeIntegral<uint8_t>()));
      EXPECT_EQ(reply.error != 0, reply.reason[0] != '\0') << "each refusal has its reason";
    }
  }
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::Fuzz({data, size});
  return 0;
}
