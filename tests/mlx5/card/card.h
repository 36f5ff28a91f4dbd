// What all processes share of one card: its ports, its injected faults, and its QP numbers.
//
// A card is a folder, which tools/harness/model_card.py makes and changes. A process holds a QP
// number, or refers to a GID slot, by a lock on that byte of a file there. Its death frees both.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace freeflow::model {

using Gid = std::array<uint8_t, 16>;

struct Port {
  bool active = false;
  uint8_t mtu = 0;
  // The LID on InfiniBand, and the MAC address on Ethernet.
  uint64_t link_address = 0;
  std::map<uint8_t, Gid> gids;
  std::vector<uint16_t> pkeys;
};

struct PortEvent {
  uint32_t type;
  uint8_t port;
};

struct CardState {
  uint64_t guid = 0;
  bool infiniband = false;
  uint8_t lane_speed = 0;         // as `active_speed`
  bool pins_for_writing = false;  // Linux 6.1 does so for every region
  bool dead = false;
  std::vector<Port> ports;
  std::vector<PortEvent> events;  // all that there have been
  // By the number of a uverbs command.
  std::map<uint32_t, int> delays_ms;
  std::map<uint32_t, int> errors;
};

class Card {
 public:
  explicit Card(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const CardState& state() const { return state_; }
  // Null if the card has no such port.
  const Port* FindPort(uint8_t number) const;
  // Reads the folder again, and returns the events that are new.
  std::vector<PortEvent> Reload();

  // The lowest that no process holds. Firmware may hand out a number as soon as it is free.
  uint32_t TakeQpn();
  void ReleaseQpn(uint32_t qpn);
  // The other process that holds the number.
  std::optional<pid_t> HolderOf(uint32_t qpn) const;

  // A GID slot is not given out again while anything refers to it (is_gid_entry_free() in the
  // kernel's cache.c).
  std::shared_ptr<void> ReferToGid(uint8_t port, uint8_t index);

  // Of payload, for tests to read.
  void CountSent(uint64_t bytes);

 private:
  bool Lock(int type, uint64_t byte) const;

  std::filesystem::path folder_;
  int locks_;
  uint64_t* sent_bytes_;
  CardState state_;
  std::set<uint32_t> freed_qpns_;
  uint32_t next_qpn_ = 0x100;
  std::map<uint32_t, std::weak_ptr<void>> gid_references_;
};

}  // namespace freeflow::model
