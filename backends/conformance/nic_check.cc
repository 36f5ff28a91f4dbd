// The contract suite, the assumptions about a card and a short benchmark on one NIC of this host,
// whose QPs talk to each other: nic-check NIC [GOOGLETEST_FLAG...]
#include <poll.h>

#include <iostream>

#include "backends/conformance/card_assumptions.h"
#include "backends/conformance/pattern.h"
#include "backends/table.h"

namespace freeflow::test {
namespace {

backend::CardName nic_name{};

Time Now() { return std::chrono::steady_clock::now().time_since_epoch(); }

// It sleeps whenever it may, so a lost wake-up shows.
class DeviceRig final : public Rig {
 public:
  DeviceRig() {
    Result<backend::Device> opened =
        nic_name.backend->open({.selector = nic_name.selector, .wakers = {[] {}}});
    if (!opened) throw std::runtime_error(opened.error().message);
    device_ = std::move(*opened);
    for (const int descriptor : nic(0).descriptors()) watched_.push_back({descriptor, POLLIN, 0});
  }

  nic::Nic& nic(int /*side*/) override { return *device_.nics.front(); }
  // A kernel rounds timers down to its ticks.
  Duration LeastWait(Duration nominal) const override { return nominal * 3 / 4; }
  bool IsSoftRoce() const override { return nic_name.backend->name == "rxe"; }

  Time Advance(Time wanted) override {
    const Duration wait = wanted - (Now() - start_);
    if (wait.count() > 0 && nic(0).PrepareToSleep()) {
      const timespec timeout{wait.count() / 1'000'000'000, wait.count() % 1'000'000'000};
      ppoll(watched_.data(), watched_.size(), &timeout, nullptr);
      for (const pollfd& watch : watched_) {
        const Result<> read = watch.revents == 0 ? Result<>() : nic(0).OnReadable(watch.fd);
        if (!read) throw std::runtime_error(read.error().message);
      }
    }
    return Now() - start_;
  }

 private:
  Time start_ = Now();
  backend::Device device_;
  std::vector<pollfd> watched_;
};

class NicSpeed : public NicContract {
 protected:
  // Keeps two batches in flight, or one if they are single requests. Returns requests a nanosecond.
  double Rate(Opcode opcode, uint32_t length, size_t batch_size) {
    std::vector<nic::SendRequest> batch(batch_size, Request(1, opcode, {a_.Sge(0, length)}));
    for (size_t i = 0; i + 1 < batch_size; ++i) batch[i].flags = 0;
    const Time start = Now();
    size_t done = 0;
    for (size_t posted = 0; done != posted || done == 0;) {
      const Time now = Now();
      if (now - start < std::chrono::milliseconds(500) &&
          posted - done < std::min<size_t>(batch_size, 2)) {
        a_.nic->PostSends(a_.qpn, batch);
        ++posted;
      }
      a_.nic->Poll(now);
      for (; !a_.completions.empty(); a_.completions.pop_front(), ++done)
        EXPECT_EQ(a_.completions.front().status, Status::kSuccess);
      if (HasFailure() || now - start > std::chrono::seconds(30))
        throw std::runtime_error("requests fail or hang");
    }
    return static_cast<double>(done * batch_size) / static_cast<double>((Now() - start).count());
  }
};

TEST_P(NicSpeed, IsMeasured) {
  constexpr uint32_t kLarge = 65536;
  Connect();
  FillPattern(a_.Bytes(0, kLarge), 1);
  RecordProperty("write_gbits", std::to_string(Rate(Opcode::kWrite, kLarge, 16) * kLarge * 8));
  EXPECT_TRUE(HasPattern(b_.Bytes(0, kLarge), 1));
  RecordProperty("million_writes", std::to_string(Rate(Opcode::kWrite, 64, 32) * 1e3));
  RecordProperty("read_microseconds", std::to_string(1e-3 / Rate(Opcode::kRead, 8, 1)));
}

auto ThisDevice() {
  return testing::Values(Backend{"device", [] { return std::make_unique<DeviceRig>(); }});
}

INSTANTIATE_TEST_SUITE_P(Host, NicContract, ThisDevice(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Host, CardAssumption, ThisDevice(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Host, NicSpeed, ThisDevice(), testing::PrintToStringParamName());

int Check(const std::string& text) {
  const Result<backend::NicName> name = backend::NicName::Parse(text);
  if (!name || name->selectors.size() != 1 ||
      std::ranges::count(name->backend->probe(name->selectors[0]), backend::Finding::Level::kError,
                         &backend::Finding::level) != 0) {
    std::cerr << "nic-check: cannot use that NIC; `freeflow doctor --nic NIC` says why\n";
    return 2;
  }
  nic_name = {name->backend, name->selectors[0]};
  return RUN_ALL_TESTS();
}

}  // namespace

}  // namespace freeflow::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return freeflow::test::Check(argc == 2 ? argv[1] : "");
}
