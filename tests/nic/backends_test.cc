// Runs the contract on each backend that needs no device.
#include "backends/conformance/contract.h"
#include "backends/soft/soft_nic.h"
#include "tests/nic/fake_nic.h"
#include "tests/nic/pipes.h"
#include "tests/nic/roce_nics.h"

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

class RoceRig final : public Rig {
 public:
  RoceRig(uint32_t hosts, std::string_view scheme)
      : fabric_(1, 0,
                {.scheme = &congestion::SchemeNamed(scheme),
                 .scheme_values = congestion::DefaultsOf(congestion::SchemeNamed(scheme))}) {
    for (uint32_t host = 0; host < hosts; ++host)
      nics_.push_back(fabric_.MakeNic(host, [this] { woken_ = true; }));
  }

  nic::Nic& nic(int side) override { return *nics_[side % nics_.size()]; }
  Time Advance(Time wanted) override {
    return now_ = (std::exchange(woken_, false) ? now_ : wanted) + Duration(1);
  }

 private:
  RoceNics fabric_;
  std::vector<std::unique_ptr<nic::Nic>> nics_;
  bool woken_ = false;
  Time now_{};
};

Backend Roce(const std::string& name, uint32_t hosts, std::string_view scheme) {
  return {name, [=] { return std::make_unique<RoceRig>(hosts, scheme); }};
}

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
                    Simulated("Fake", 2, true), Roce("SimInOneHost", 1, "dcqcn"),
                    Roce("SimWithDcqcn", 2, "dcqcn"), Roce("SimWithHpcc", 2, "hpcc"),
                    Roce("SimWithPfcOnly", 2, "pfc-only")),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace freeflow::test
