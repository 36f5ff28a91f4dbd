// Memory that the kernel holds by its physical pages while it is registered or deregistered.
#include <thread>

#include "tests/verbs/io.h"

namespace freeflow::test {
namespace {

class DirectIo : public MemoryFixture {
 protected:
  static constexpr size_t kSize = size_t{4} << 20;
  static constexpr size_t kReadSize = kSize - 512;

  DirectIo() { file_.BypassCache(); }

  // The region is the read's buffer, or only 64 other bytes of its last page.
  void CheckReadsInFlight(AsyncIo& io) {
    for (int round = 0; round < 12; ++round) {
      const Mapped memory(kSize);
      const auto buffer = memory.bytes.first(kReadSize);
      const auto registered = round % 2 == 0 ? buffer : memory.bytes.last(64);
      const bool deregisters = round % 4 >= 2;
      KeepMoving(memory.bytes);
      Owned<ibv_mr> region = deregisters ? device_b_.Register(registered) : nullptr;
      io.StartRead(file_.fd, buffer);
      region = deregisters ? nullptr : device_b_.Register(registered);
      ASSERT_EQ(io.Await(), kReadSize);
      EXPECT_TRUE(HasPattern(buffer, 1)) << "in round " << round;
      if (round == 0) {
        EXPECT_TRUE(RemoteHas(*region, 1));
      }
    }
  }

  PatternFile file_{kSize, 1};
};

TEST_F(DirectIo, AnAioReadInFlightDeliversEveryByte) {
  Aio aio;
  CheckReadsInFlight(aio);
}

TEST_F(DirectIo, AnIoUringReadInFlightDeliversEveryByteWhoeverSubmitsIt) {
  if (!Uring::IsAllowed()) GTEST_SKIP() << "no io_uring here";
  using Flags = std::pair<unsigned, unsigned>;
  for (const auto& [setup, request] :
       {Flags{0, 0}, Flags{0, IOSQE_ASYNC}, Flags{IORING_SETUP_SQPOLL, 0}}) {
    Uring uring(setup, request);
    CheckReadsInFlight(uring);
  }
}

TEST_F(DirectIo, AnotherThreadsSynchronousReadDeliversEveryByte) {
  const Mapped memory(kSize);
  const auto buffer = memory.bytes.first(kReadSize);
  KeepMoving(memory.bytes);
  std::atomic<bool> done = false;
  const std::jthread reader([&] {
    for (int i = 0; i < 10; ++i) {
      std::ranges::fill(buffer, std::byte{0});
      EXPECT_EQ(pread(file_.fd, buffer.data(), kReadSize, 0), kReadSize);
      EXPECT_TRUE(HasPattern(buffer, 1));
    }
    done = true;
  });
  while (!done) device_b_.Register(memory.bytes.last(64));
}

class FixedBuffer : public MemoryFixture {
 protected:
  void SetUp() override {
    if (!Uring::IsAllowed()) GTEST_SKIP() << "no io_uring here";
    uring_.emplace();
  }

  // The program, the kernel and any region all see what each of the others stores.
  void CheckCoherence(std::span<std::byte> pinned, const ibv_mr* region) {
    FillPattern(pinned, ++seed_);
    EXPECT_TRUE(uring_->Sees(pinned, seed_));
    EXPECT_TRUE(uring_->Fill(pinned, ++seed_));
    EXPECT_TRUE(HasPattern(pinned, seed_));
    if (region == nullptr) return;
    EXPECT_TRUE(RemoteHas(*region, seed_));
    EXPECT_TRUE(RemoteWrite(*region, ++seed_));
    EXPECT_TRUE(HasPattern(pinned, seed_));
    EXPECT_TRUE(uring_->Sees(pinned, seed_));
  }

  Mapped memory_{40 * kPage};
  std::optional<Uring> uring_;
  uint64_t seed_ = 0;
};

TEST_F(FixedBuffer, StaysCoherentWhenItIsThenRegistered) {
  uring_->Pin(memory_.bytes);
  if (IsVirtualAndPinning()) {
    EXPECT_TRUE(IsRefusedAsBusy(memory_.bytes));
  } else {
    const Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
    CheckCoherence(memory_.bytes, region.get());
    EXPECT_TRUE(InChild([&] { return HasPattern(memory_.bytes, seed_); }));
    CheckCoherence(memory_.bytes, region.get());
  }
  CheckCoherence(memory_.bytes, nullptr);
  uring_->Unpin();
  Exercise(memory_.bytes);
}

TEST_F(FixedBuffer, StaysCoherentWhenItWasRegisteredFirstAndIsThenDeregistered) {
  KeepMoving(memory_.bytes);
  Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  uring_->Pin(memory_.bytes);
  CheckCoherence(memory_.bytes, region.get());
  region.reset();
  CheckCoherence(memory_.bytes, nullptr);
  region = device_b_.Register(memory_.bytes);
  CheckCoherence(memory_.bytes, region.get());
}

TEST_F(FixedBuffer, StaysCoherentWhileMuchOtherMemoryComesAndGoes) {
  Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  uring_->Pin(memory_.bytes);
  region.reset();
  for (int i = 0; i < 12; ++i) device_b_.Register(Mapped(size_t{4} << 20).bytes);
  CheckCoherence(memory_.bytes, nullptr);
}

TEST_F(FixedBuffer, DoesNotKeepThePagesAroundItFromBeingRegistered) {
  const auto pinned = memory_.bytes.subspan(20 * kPage, kPage);
  uring_->Pin(pinned);
  for (size_t page = 1; page < 40; page += 2) Exercise(memory_.bytes.subspan(page * kPage, kPage));
  CheckCoherence(pinned, nullptr);
}

TEST_F(FixedBuffer, DoesNotKeepTheRestOfItsHugePageFromBeingRegistered) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const Mapped memory(2 * kHugePage);
  const size_t lead = -reinterpret_cast<uintptr_t>(memory.bytes.data()) % kHugePage;
  const auto huge = memory.bytes.subspan(lead, kHugePage);
  madvise(huge.data(), kHugePage, MADV_HUGEPAGE);
  FillPattern(huge, 1);
  uring_->Pin(huge.first(kPage));
  Exercise(huge.subspan(100 * kPage, 3 * kPage));
  CheckCoherence(huge.first(kPage), nullptr);
}

}  // namespace
}  // namespace freeflow::test
