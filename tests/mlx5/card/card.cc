#include "tests/mlx5/card/card.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <fstream>
#include <nlohmann/json.hpp>

namespace freeflow::model {
namespace {

// The bytes before this one stand for QP numbers.
constexpr uint64_t kFirstGidByte = 1 << 24;

struct flock OneByte(int type, uint64_t byte) {
  return {static_cast<int16_t>(type), SEEK_SET, static_cast<off_t>(byte), 1, 0};
}

CardState ReadState(const std::filesystem::path& folder) {
  const nlohmann::json file = nlohmann::json::parse(std::ifstream(folder / "state.json"));
  CardState state{file["guid"], file["infiniband"], file["lane_speed"], file["pins_for_writing"],
                  file["dead"]};
  for (const nlohmann::json& port : file["ports"]) {
    state.ports.push_back(
        {port["active"], port["mtu"], port["link_address"], port["gids"], port["pkeys"]});
  }
  for (const nlohmann::json& event : file["events"]) state.events.push_back({event[0], event[1]});
  file["delays_ms"].get_to(state.delays_ms);
  file["errors"].get_to(state.errors);
  return state;
}

}  // namespace

Card::Card(std::filesystem::path folder)
    : folder_(std::move(folder)),
      locks_(open((folder_ / "shared").c_str(), O_RDWR | O_CLOEXEC)),
      sent_bytes_(static_cast<uint64_t*>(
          mmap(nullptr, sizeof *sent_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, locks_, 0))),
      state_(ReadState(folder_)) {}

const Port* Card::FindPort(uint8_t number) const {
  return number == 0 || number > state_.ports.size() ? nullptr : &state_.ports[number - 1];
}

std::vector<PortEvent> Card::Reload() {
  const ptrdiff_t seen = std::ssize(state_.events);
  state_ = ReadState(folder_);
  return {state_.events.begin() + seen, state_.events.end()};
}

bool Card::Lock(int type, uint64_t byte) const {
  const struct flock range = OneByte(type, byte);
  return fcntl(locks_, F_SETLK, &range) == 0;
}

uint32_t Card::TakeQpn() {
  for (const uint32_t qpn : freed_qpns_) {
    if (Lock(F_WRLCK, qpn)) return freed_qpns_.extract(qpn).value();
  }
  while (!Lock(F_WRLCK, next_qpn_)) freed_qpns_.insert(next_qpn_++);
  return next_qpn_++;
}

void Card::ReleaseQpn(uint32_t qpn) {
  Lock(F_UNLCK, qpn);
  freed_qpns_.insert(qpn);
}

std::optional<pid_t> Card::HolderOf(uint32_t qpn) const {
  struct flock range = OneByte(F_WRLCK, qpn);
  fcntl(locks_, F_GETLK, &range);
  return range.l_type == F_UNLCK ? std::nullopt : std::optional(range.l_pid);
}

std::shared_ptr<void> Card::ReferToGid(uint8_t port, uint8_t index) {
  const uint32_t byte = kFirstGidByte + port * 256 + index;
  std::shared_ptr<void> reference = gid_references_[byte].lock();
  if (reference) return reference;
  Lock(F_RDLCK, byte);
  reference.reset(this, [byte](const Card* card) { card->Lock(F_UNLCK, byte); });
  gid_references_[byte] = reference;
  return reference;
}

void Card::CountSent(uint64_t bytes) { std::atomic_ref(*sent_bytes_) += bytes; }

}  // namespace freeflow::model
