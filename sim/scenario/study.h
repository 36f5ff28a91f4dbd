// A scenario with its variations: one run for each combination of the values that are swept.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "sim/request/request.h"
#include "sim/scenario/source.h"

namespace freeflow::sim {

class Study {
 public:
  // A key such as "fabric.mtu", and its value as text.
  using Settings = std::vector<std::pair<std::string, std::string>>;

  static Result<Study> Read(const Request& request, Files& files);

  size_t runs() const { return runs_; }
  bool is_sweep() const { return !axes_.empty(); }
  Settings SettingsOf(size_t run) const;
  Result<Scenario> ScenarioOf(size_t run) const;

 private:
  struct Choice {
    std::string key;
    std::vector<YAML::Node> values;
    std::string place;  // where it was asked for, as the start of a message
  };

  Study(std::string name, std::string text, Files& files)
      : name_(std::move(name)), text_(std::move(text)), files_(files) {}

  Source NewSource() const;
  Result<> ReadSweep();
  Result<> AddFlags(const Request& request);
  const YAML::Node& ValueOf(size_t axis, size_t run) const;

  std::string name_;
  std::string text_;
  Files& files_;
  std::vector<Choice> fixed_;  // with one value each
  std::vector<Choice> axes_;
  size_t runs_ = 1;
};

}  // namespace freeflow::sim
