#include "backends/sim/edge/capture.h"

#include <ns3/pcap-file.h>

#include "backends/sim/edge/frames.h"

namespace freeflow::roce {

Capture::Capture(Network& network, const std::filesystem::path& path)
    : network_(network), file_(std::make_unique<ns3::PcapFile>()) {
  constexpr uint32_t kEthernet = 1;
  file_->Open(path, std::ios::out);
  if (!file_->Fail())
    file_->Init(kEthernet, UINT16_MAX, 0, /*swapMode=*/false, /*nanosecMode=*/true);
}

Capture::~Capture() = default;

void Capture::OnFrame(const Packet& packet, const Port& port, Picos at) {
  constexpr size_t kRecordHeaderBytes = 16;
  if (bytes_ >= kMaxFileBytes) return;
  const size_t length = waiting_.emplace(at, FrameOf(packet, port))->second.size();
  bytes_ += kRecordHeaderBytes + length;
  WriteUpTo(network_.clock.now());
}

void Capture::WriteUpTo(Picos end) {
  constexpr int64_t kSecond = 1'000'000'000;
  for (; !waiting_.empty() && waiting_.begin()->first <= end; waiting_.erase(waiting_.begin())) {
    const auto& [at, frame] = *waiting_.begin();
    const int64_t nanoseconds = TimeOf(at).count();
    if (!file_->Fail())
      file_->Write(nanoseconds / kSecond, nanoseconds % kSecond, frame.data(), frame.size());
  }
}

Capture::Outcome Capture::Finish() {
  WriteUpTo(kNoTime);
  file_->Close();
  if (file_->Fail()) return Outcome::kFailed;
  return bytes_ >= kMaxFileBytes ? Outcome::kFull : Outcome::kWhole;
}

}  // namespace freeflow::roce
