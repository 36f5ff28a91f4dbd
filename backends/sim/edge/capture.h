// Writes the frames that ports send to a pcap file, in the order of their times.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "backends/sim/fabric/network.h"

namespace ns3 {
class PcapFile;
}

namespace freeflow::roce {

class Capture final : public Tap {
 public:
  static constexpr uint64_t kMaxFileBytes = uint64_t{1} << 30;

  enum class Outcome : uint8_t { kWhole, kFull, kFailed };

  // Frames are kept whole, since Wireshark takes a shortened RoCE packet for a malformed one.
  Capture(Network& network, const std::filesystem::path& path);
  ~Capture();

  void OnFrame(const Packet& packet, const Port& port, Picos at) override;
  Outcome Finish();

 private:
  void WriteUpTo(Picos end);

  Network& network_;
  std::unique_ptr<ns3::PcapFile> file_;
  std::multimap<Picos, std::vector<uint8_t>> waiting_;
  uint64_t bytes_ = 0;
};

}  // namespace freeflow::roce
