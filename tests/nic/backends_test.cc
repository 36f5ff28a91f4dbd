// Runs the contract on each backend that needs no device.
#include "backends/soft/soft_nic.h"
#include "tests/nic/contract.h"
#include "tests/nic/fake_nic.h"
#include "tests/nic/pipes.h"

namespace freeflow::test {
namespace {

class SimulatedRig final : public Rig {
 public:
  SimulatedRig(uint32_t ports, bool fake) {
    for (uint32_t port = 0; port < ports; ++port) {
      nics_.push_back(fake ? std::make_unique<FakeNic>(fabric_, port, port)
                           : soft::MakeNic(fabric_, port));
    }
  }

  nic::Nic& nic(int side) override { return *nics_[side % nics_.size()]; }
  Time Advance(Time wanted) override {
    now_ = fabric_.HasMail(0) || fabric_.HasMail(1) ? now_ : wanted;
    return now_ += Duration(1);
  }

 private:
  soft::Fabric fabric_{{[] {}, [] {}}};
  std::vector<std::unique_ptr<nic::Nic>> nics_;
  Time now_{};
};

class PipedRig final : public Rig {
 public:
  explicit PipedRig(Pipes::Faults faults) : pipes_(1, faults) {}

  nic::Nic& nic(int side) override { return *nics_.at(side); }
  Time Advance(Time wanted) override {
    return now_ = (pipes_.has_work() ? now_ : wanted) + Duration(1);
  }

 private:
  Pipes pipes_;
  std::array<std::unique_ptr<nic::Nic>, 2> nics_ = {pipes_.MakeNic(), pipes_.MakeNic()};
  Time now_{};
};

Backend Piped(const std::string& name, Pipes::Faults faults) {
  return {name, [=] { return std::make_unique<PipedRig>(faults); }};
}

Backend Simulated(const std::string& name, uint32_t ports, bool fake) {
  return {name, [=] { return std::make_unique<SimulatedRig>(ports, fake); }};
}

INSTANTIATE_TEST_SUITE_P(
    Backends, NicContract,
    testing::Values(Simulated("SoftInOneShard", 1, false), Simulated("SoftAcrossShards", 2, false),
                    Piped("SoftAcrossHosts", {}),
                    Piped("SoftAcrossHostsInOddAmounts", {.odd_amounts = true}),
                    Simulated("Fake", 2, true)),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace freeflow::test
