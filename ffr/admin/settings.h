// What a router is started with and then keeps: flags that `freeflow up` passes on to `ffr`.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace freeflow::admin {

struct Settings {
  std::optional<std::string> nic;
  // None, one for all priorities, or one each from low to high.
  std::vector<unsigned> traffic_classes;
  std::vector<unsigned> service_levels;
  std::optional<std::string> advertise;
  std::vector<std::string> peers;
  std::optional<std::string> token_file;

  // Those that are set, each as one word.
  std::vector<std::string> AsFlags() const {
    std::vector<std::string> flags;
    const auto add_list = [&](std::string flag, const std::vector<unsigned>& values) {
      for (size_t i = 0; i < values.size(); ++i)
        flag += (i == 0 ? "=" : ",") + std::to_string(values[i]);
      if (!values.empty()) flags.push_back(flag);
    };
    if (nic) flags.push_back("--nic=" + *nic);
    add_list("--traffic-class", traffic_classes);
    add_list("--service-level", service_levels);
    if (advertise) flags.push_back("--advertise=" + *advertise);
    for (const std::string& peer : peers) flags.push_back("--peer=" + peer);
    if (token_file) flags.push_back("--token-file=" + *token_file);
    return flags;
  }
};

}  // namespace freeflow::admin
