// A container that holds as much as it may.
#include <sys/resource.h>

#include <deque>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {
namespace {

class Scale : public MemoryFixture {
 protected:
  Scale() {
    const rlimit few{1024, 1024};
    Require(setrlimit(RLIMIT_NOFILE, &few) == 0, "limiting descriptors");
  }

  // Returns how many `make` gave before it failed, with ENOMEM.
  template <typename T, typename Make>
  int64_t CountUntilFull(Make make, int (*destroy)(T*)) {
    std::vector<Owned<T>> objects;
    while (T* made = make()) objects.push_back(Own(made, destroy, "object"));
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, *target_.region), {source_.All()}), IBV_WC_SUCCESS);
    objects.pop_back();
    objects.push_back(Own(make(), destroy, "one more after one has gone"));
    return std::ssize(objects);
  }
};

TEST_F(Scale, Holds16384QpsAnd100000RegionsIn8000RangesAndAllWork) {
  constexpr size_t kRanges = 8000;
  constexpr size_t kRegions = 100'000;
  constexpr size_t kPairs = 8192;
  constexpr size_t kRegionBytes = 64;
  const Mapped memory(2 * kRanges * kPage);
  const auto bytes_of = [&](size_t i) {
    return memory.bytes.subspan(i % kRanges * 2 * kPage + i / kRanges * kRegionBytes, kRegionBytes);
  };
  std::vector<Owned<ibv_mr>> regions;
  regions.reserve(kRegions);
  for (size_t i = 0; i < kRegions; ++i) regions.push_back(device_b_.Register(bytes_of(i)));
  std::deque<Endpoint> ends;
  for (size_t i = 0; i < kPairs; ++i) {
    ends.push_back(a_);
    ends.push_back(b_);
    for (const size_t end : {2 * i, 2 * i + 1}) ends[end].Create();
    test::Connect(ends[2 * i], ends[2 * i + 1]);
  }
  for (size_t i = 0; i < kRegions; ++i) {
    FillPattern(source_.Part(0, kRegionBytes), i);
    ASSERT_EQ(ends[i % kPairs * 2].Do(Request(IBV_WR_RDMA_WRITE, *regions[i]),
                                      {source_.Entry(0, kRegionBytes)}),
              IBV_WC_SUCCESS);
  }
  regions.clear();
  for (size_t i = 0; i < kRegions; ++i) ASSERT_TRUE(HasPattern(bytes_of(i), i)) << i;
}

TEST_F(Scale, EachAdvertisedCountCanBeReachedAndNotPassed) {
  const ibv_device_attr most = device_a_.Attributes();
  ibv_context* context = device_a_.context.get();
  ibv_pd* pd = device_a_.pd.get();
  ibv_srq_init_attr srq{.attr = {1, 1}};
  a_.init.cap = {1, 1, 1, 1};
  // The fixture has two of some.
  EXPECT_EQ(CountUntilFull([&] { return ibv_alloc_pd(context); }, ibv_dealloc_pd), most.max_pd - 2);
  EXPECT_EQ(CountUntilFull([&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); },
                           ibv_destroy_cq),
            most.max_cq - 2);
  EXPECT_EQ(CountUntilFull([&] { return ibv_create_qp(pd, &a_.init); }, ibv_destroy_qp),
            most.max_qp - 2);
  EXPECT_EQ(
      CountUntilFull([&] { return ibv_reg_mr(pd, source_.bytes.data(), 1, 0); }, ibv_dereg_mr),
      most.max_mr - 2);
  EXPECT_EQ(CountUntilFull([&] { return ibv_create_srq(pd, &srq); }, ibv_destroy_srq),
            most.max_srq);
  EXPECT_EQ(CountUntilFull([&] { return ibv_alloc_mw(pd, IBV_MW_TYPE_1); }, ibv_dealloc_mw),
            most.max_mw);
  EXPECT_EQ(
      CountUntilFull([&] { return ibv_create_ah(pd, &a_.attributes.ah_attr); }, ibv_destroy_ah),
      most.max_ah);
}

}  // namespace
}  // namespace freeflow::test
