#include "ffr/memory/memory_mapper.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <string>

namespace freeflow::router {
namespace {

constexpr uint64_t kFileBytes = uint64_t{1} << 42;

class MemoryMapperTest : public testing::Test {
 protected:
  static os::UniqueFd MakeFile(int seals) {
    os::UniqueFd file(memfd_create("test", MFD_ALLOW_SEALING));
    EXPECT_EQ(ftruncate(file.get(), kFileBytes), 0);
    EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
    return file;
  }

  Result<SharedMemory, Refusal> Map(const std::vector<abi::Extent>& extents) {
    return mapper_.Map(extents, std::span(&file_, 1), {MemoryUse::kRing, {}, false});
  }
  int ErrorOf(const std::vector<abi::Extent>& extents) {
    const auto result = Map(extents);
    return result ? 0 : result.error().code;
  }

  Janitor janitor_;
  std::shared_ptr<MappingBudget> budget_ =
      std::make_shared<MappingBudget>(kRouterMappings, kRouterMappedBytes);
  MemoryMapper mapper_{janitor_, budget_};
  os::UniqueFd file_ = MakeFile(F_SEAL_SHRINK);
};

TEST_F(MemoryMapperTest, NearbyExtentsShareOneMapping) {
  std::vector<SharedMemory> held;
  held.reserve(1000);
  for (uint64_t i = 0; i < 1000; ++i) held.push_back(Map({{i * 8192, 100}}).value());
  EXPECT_EQ(budget_->mappings, kRouterMappings - 1);
}

TEST_F(MemoryMapperTest, JoinsExtentsEndToEnd) {
  ASSERT_EQ(pwrite(file_.get(), "ab", 2, 40960 - 2), 2);
  ASSERT_EQ(pwrite(file_.get(), "cd", 2, 4096), 2);
  const auto memory = Map({{40960 - 2, 2}, {4096, 2}}).value();
  EXPECT_EQ(std::string(reinterpret_cast<char*>(memory.data), memory.size), "abcd");
  EXPECT_EQ(ErrorOf({{0, 100}, {4096, 2}}), EINVAL);
}

TEST_F(MemoryMapperTest, RefusesExtentsOutsideTheirFile) {
  EXPECT_EQ(ErrorOf({{kFileBytes - 1, 1}}), 0);
  EXPECT_EQ(ErrorOf({{kFileBytes - 1, 2}}), EINVAL);
  EXPECT_EQ(ErrorOf({{UINT64_MAX, 2}}), EINVAL);
  EXPECT_EQ(ErrorOf({{1, UINT64_MAX}}), EINVAL);
  EXPECT_EQ(ErrorOf({{0, 0}}), EINVAL);
  EXPECT_EQ(ErrorOf({{0, 1, 1}}), EBADF);
}

TEST_F(MemoryMapperTest, RefusesAFileThatCouldShrink) {
  file_ = MakeFile(0);
  EXPECT_EQ(ErrorOf({{0, 1}}), EINVAL);
}

TEST_F(MemoryMapperTest, OneContainerCannotUseUpTheRoutersMappings) {
  std::vector<SharedMemory> held;
  held.reserve(kContainerMappings);
  for (uint64_t i = 0; i < kContainerMappings; ++i) {
    held.push_back(Map({{i * MemoryMapper::kWindowBytes, 1}}).value());
  }
  EXPECT_EQ(ErrorOf({{kFileBytes - 1, 1}}), ENOMEM);
  EXPECT_EQ(ErrorOf({{1, 1}}), 0) << "what is mapped already still serves";
  MemoryMapper other(janitor_, budget_);
  EXPECT_TRUE(other.Map(std::array{abi::Extent{0, 1}}, std::span(&file_, 1),
                        {MemoryUse::kRing, {}, false}));
}

}  // namespace
}  // namespace freeflow::router
