// The pcap files of a run, one for each link that the scenario names.
#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "backends/sim/edge/capture.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

class Captures {
 public:
  Captures(const Recording& recording, const std::filesystem::path& folder,
           roce::Network& network) {
    for (const auto& [a, b] : recording.captures) {
      const std::filesystem::path path =
          folder / ("link-" + std::to_string(a) + "-" + std::to_string(b) + ".pcap");
      roce::Capture& capture = files_.try_emplace(path, network, path).first->second;
      for (roce::Port* port : network.PortsOf(a)) {
        if (port->peer().node() != b) continue;
        port->SetTap(&capture);
        port->peer().SetTap(&capture);
      }
    }
  }

  // After the last event.
  Result<> Finish(std::set<std::string>& warnings) {
    using enum roce::Capture::Outcome;
    for (auto& [path, capture] : files_) {
      const roce::Capture::Outcome outcome = capture.Finish();
      if (outcome == kFailed)
        return Failure{"cannot write " + path.string() + "; check the room on its disk"};
      if (outcome == kFull)
        warnings.insert(path.filename().string() + " ends early at 1 GiB, the limit");
    }
    return {};
  }

 private:
  std::map<std::filesystem::path, roce::Capture> files_;
};

}  // namespace freeflow::sim
