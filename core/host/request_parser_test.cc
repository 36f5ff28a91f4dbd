#include "core/host/request_parser.h"

#include <gtest/gtest.h>

#include <cerrno>

namespace freeflow {
namespace {

template <typename... Parts>
std::vector<std::byte> Packet(const Parts&... parts) {
  std::vector<std::byte> bytes;
  for (const auto part : {std::span<const std::byte>(std::as_bytes(std::span(&parts, 1)))...}) {
    for (const std::byte byte : part) bytes.push_back(byte);
  }
  return bytes;
}

constexpr uint16_t kRegister = abi::Request(abi::RegisterMemory{}).index();

std::vector<std::byte> Registration(abi::RequestHeader header = {abi::kProtocolVersion, kRegister,
                                                                 1}) {
  return Packet(header, abi::RegisterMemory{.address = 0x1000},
                abi::Extent{.offset = 8, .length = 9});
}

int ErrorOf(std::span<const std::byte> packet) {
  const auto result = ParseRequest(packet);
  return result ? 0 : result.error().code;
}

TEST(RequestParser, ReadsTheBodyAndItsExtents) {
  const auto parsed = ParseRequest(Registration()).value();
  EXPECT_EQ(std::get<abi::RegisterMemory>(parsed.request).address, 0x1000);
  ASSERT_EQ(parsed.extents.size(), 1);
  EXPECT_EQ(parsed.extents[0].length, 9);
}

TEST(RequestParser, RefusesEveryOtherLength) {
  std::vector<std::byte> packet = Registration();
  for (size_t size = 0; size < packet.size(); ++size) {
    EXPECT_EQ(ErrorOf(std::span(packet).first(size)), EPROTO) << size;
  }
  packet.emplace_back();
  EXPECT_EQ(ErrorOf(packet), EPROTO);
}

TEST(RequestParser, RefusesUnknownKindsVersionsAndCounts) {
  EXPECT_EQ(ErrorOf(Registration({abi::kProtocolVersion, std::variant_size_v<abi::Request>, 1})),
            EPROTO);
  EXPECT_EQ(ErrorOf(Registration({abi::kProtocolVersion, kRegister, UINT32_MAX})), EPROTO);
  EXPECT_EQ(ErrorOf(Registration({abi::kProtocolVersion + 1, kRegister, 1})), EPROTONOSUPPORT);
}

}  // namespace
}  // namespace freeflow
