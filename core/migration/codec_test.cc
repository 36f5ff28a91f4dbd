#include "core/migration/codec.h"

#include <gtest/gtest.h>

namespace freeflow::codec {
namespace {

struct First {
  uint32_t a;
};
struct Second {
  static constexpr size_t kFixedBytes = sizeof(First);
  uint32_t a;
  uint32_t b = 7;
};
struct Third {
  static constexpr size_t kFixedBytes = sizeof(First);
  uint32_t a;
  uint32_t b = 7;
  uint32_t c = 9;
};

template <typename Record>
struct Whole {
  static auto Members(auto& self) { return std::tie(self.records, self.last); }

  std::vector<Record> records;
  uint64_t last = 0;
};

template <typename Record>
std::string BytesOf(std::vector<Record> records) {
  std::string bytes;
  Encode(Whole<Record>{std::move(records), 42}, bytes);
  return bytes;
}

template <typename Record>
Record LastRecordIn(const std::string& bytes) {
  Whole<Record> whole;
  EXPECT_TRUE(Decode(bytes, whole));
  EXPECT_EQ(whole.last, 42);
  return whole.records.at(1);
}

TEST(Codec, AnOlderReaderSkipsAddedFields) {
  const std::string bytes = BytesOf<Third>({{1, 2, 3}, {4, 5, 6}});
  EXPECT_EQ(LastRecordIn<First>(bytes).a, 4);
  EXPECT_EQ(LastRecordIn<Second>(bytes).b, 5);
  EXPECT_EQ(LastRecordIn<Third>(bytes).c, 6);
}

TEST(Codec, ANewerReaderKeepsTheDefaultsOfFieldsThatAreMissing) {
  const auto from_first = LastRecordIn<Third>(BytesOf<First>({{1}, {4}}));
  EXPECT_EQ(std::tie(from_first.a, from_first.b, from_first.c), std::tuple(4U, 7U, 9U));
  const auto from_second = LastRecordIn<Third>(BytesOf<Second>({{1, 2}, {4, 5}}));
  EXPECT_EQ(std::tie(from_second.a, from_second.b, from_second.c), std::tuple(4U, 5U, 9U));
}

TEST(Codec, RecordsWithoutAddedFieldsHaveNoTails) {
  EXPECT_EQ(BytesOf<First>({{1}}), std::string("\1\0\0\0\1\0\0\0*\0\0\0\0\0\0\0", 16));
}

TEST(Codec, TailsThatAreCutShortOrTooLongAreRefused) {
  const std::string bytes = BytesOf<Second>({{1, 2}, {4, 5}});
  for (size_t size = BytesOf<First>({{1}, {4}}).size() + 1; size < bytes.size(); ++size) {
    Whole<Second> whole;
    EXPECT_FALSE(Decode(bytes.substr(0, size), whole)) << size;
  }
  Whole<Second> whole;
  EXPECT_FALSE(Decode(bytes + 'x', whole));
}

}  // namespace
}  // namespace freeflow::codec
