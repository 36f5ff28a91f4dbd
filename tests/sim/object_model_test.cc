// Random control verbs from several containers. The model is a set of objects and of what each
// uses.
#include <deque>
#include <map>
#include <random>
#include <set>

#include "tests/seeds.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

enum Kind : uint8_t { kPd, kEventChannel, kCq, kRegion, kWindow, kSrq, kQp, kKinds };
using Name = std::pair<Kind, uint32_t>;

constexpr uint32_t kHandles = 5;
constexpr uint32_t kLimit = 3;  // of each kind
constexpr size_t kMemoryBytes = 8192;

class ObjectModel {
 public:
  ObjectModel(Cluster& cluster, uint32_t number, std::mt19937_64& random)
      : program_(cluster, number % 2, number), random_(random) {
    uses_[{kPd, Raw(Program::kPd)}] = {};
  }

  // Returns the error that was rightly given.
  int Act() {
    const Name name{static_cast<Kind>(random_() % kKinds), 1 + random_() % kHandles};
    const int error = random_() % 2 == 0 ? Create(name) : Destroy(name);
    const Usage expected{1,
                         Count(kPd),
                         Count(kRegion),
                         Count(kEventChannel),
                         Count(kCq),
                         Count(kQp),
                         Count(kSrq),
                         Count(kWindow),
                         0,
                         Count(kRegion) * kMemoryBytes};
    EXPECT_EQ(program_.Report().usage, expected);
    return error;
  }

  Program& program() { return program_; }

 private:
  uint32_t Count(Kind kind) const {
    return std::ranges::count_if(uses_,
                                 [kind](const auto& object) { return object.first.first == kind; });
  }

  template <typename Handle>
  Handle Use(Kind kind, std::set<Name>& used) {
    const uint32_t handle = 1 + random_() % kHandles;
    used.emplace(kind, handle);
    return Handle{handle};
  }

  abi::Request CreationOf(Name name, std::set<Name>& used) {
    const uint32_t handle = name.second;
    const bool plain = random_() % 2 == 0;
    switch (name.first) {
      case kPd:
        return abi::CreatePd{PdHandle{handle}};
      case kEventChannel:
        return abi::CreateChannel{ChannelHandle{handle}};
      case kCq:
        return abi::CreateCq{CqHandle{handle}, 4, 0,
                             plain ? abi::kAsyncChannel : Use<ChannelHandle>(kEventChannel, used)};
      case kRegion:
        return abi::RegisterMemory{RegionHandle{handle}, Use<PdHandle>(kPd, used)};
      case kWindow:
        return abi::CreateWindow{WindowHandle{handle}, Use<PdHandle>(kPd, used),
                                 plain ? WindowType::kType1 : WindowType::kType2};
      case kSrq:
        return abi::CreateSrq{SrqHandle{handle}, Use<PdHandle>(kPd, used), 0, 4, 1};
      default:
        return abi::CreateQp{
            .qp = QpHandle{handle},
            .pd = Use<PdHandle>(kPd, used),
            .send_cq = Use<CqHandle>(kCq, used),
            .receive_cq = Use<CqHandle>(kCq, used),
            .capacity = Program::kCapacity,
            .type = plain ? QpType{static_cast<uint8_t>(2 + random_() % 3)} : QpType::kRc,
            .srq = plain ? abi::kNoSrq : Use<SrqHandle>(kSrq, used)};
    }
  }

  int Create(Name name) {
    std::set<Name> used;
    const abi::Request request = CreationOf(name, used);
    int expected = Count(name.first) == kLimit ? ENOMEM : 0;
    if (uses_.contains(name) ||
        !std::ranges::all_of(used, [&](Name other) { return uses_.contains(other); }))
      expected = EINVAL;
    EXPECT_EQ(program_.Call(request, NewMemory(kMemoryBytes)).error, expected) << request.index();
    if (expected == 0) uses_[name] = used;
    return expected;
  }

  int Destroy(Name name) {
    const uint32_t handle = name.second;
    const std::array<abi::Request, kKinds> requests = {
        abi::DestroyPd{PdHandle{handle}},         abi::DestroyChannel{ChannelHandle{handle}},
        abi::DestroyCq{CqHandle{handle}},         abi::DeregisterMemory{RegionHandle{handle}},
        abi::DestroyWindow{WindowHandle{handle}}, abi::DestroySrq{SrqHandle{handle}},
        abi::DestroyQp{QpHandle{handle}}};
    int expected = uses_.contains(name) ? 0 : EINVAL;
    if (std::ranges::any_of(uses_,
                            [&](const auto& object) { return object.second.contains(name); }))
      expected = EBUSY;
    EXPECT_EQ(program_.Call(requests.at(name.first)).error, expected) << int{name.first};
    if (expected == 0) uses_.erase(name);
    return expected;
  }

  Program program_;
  std::mt19937_64& random_;
  std::map<Name, std::set<Name>> uses_;
};

TEST(ObjectModel, HoldsAndEverythingIsFreedInTheEnd) {
  std::map<int, int> outcomes;
  const bool all = ForEachSeed(50, [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    Cluster cluster(2, seed, FakeNics(seed),
                    {.pds = kLimit,
                     .regions = kLimit,
                     .channels = kLimit,
                     .cqs = kLimit,
                     .qps = kLimit,
                     .srqs = kLimit,
                     .windows = kLimit});
    std::deque<ObjectModel> models;
    for (uint32_t number = 1; number <= 4; ++number) models.emplace_back(cluster, number, random);
    for (int step = 0; step < 3000 && !HasFailure(); ++step) ++outcomes[models[random() % 4].Act()];
    for (ObjectModel& model : models)
      model.program().node().shard().RemoveContainer(model.program().container);
    cluster.RunFor(std::chrono::seconds(1));
    for (const uint32_t node : {0, 1}) EXPECT_EQ(FakeNicOf(cluster.node(node)).live_objects(), 0);
  });
  if (!all) return;
  for (const int error : {0, EINVAL, EBUSY, ENOMEM}) EXPECT_GT(outcomes[error], 1000) << error;
}

}  // namespace
}  // namespace freeflow::test
