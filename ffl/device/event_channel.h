// The library's hold on a completion channel or the async channel. The program reads one end, and
// the router writes the other. The library keeps that other end too: to withdraw the events of an
// object that is destroyed, and to speak for a router that has gone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "ffl/runtime/descriptors.h"

namespace freeflow::ffl {

// The caller locks.
class EventChannel {
 public:
  // The program owns `reading_end`. Each record starts with its object's cookie.
  EventChannel(int reading_end, int writing_end, size_t record_bytes);

  int reading_end() const { return reading_end_; }
  int writing_end() const { return writing_end_.get(); }

  // It never waits. When the channel is full, it drops the repeats of each unread event.
  void Append(std::span<const std::byte> records);
  // Removes the unread events about one object. Returns how many there were, with the dropped ones.
  uint32_t Withdraw(uint64_t cookie);
  // Readers get the events that are left, and then an error instead of blocking.
  void End();

 private:
  std::vector<std::byte> Read(int flags, size_t most = SIZE_MAX) const;
  // False if the socket is full. `unsent` then has the rest.
  bool Send(std::vector<std::byte>& unsent) const;
  // Empties the socket into the front of `unsent`.
  void TakeBack(std::vector<std::byte>& unsent) const;
  void DropRepeats(std::vector<std::byte>& records);

  int reading_end_;
  PrivateFd writing_end_;
  size_t record_bytes_;
  std::map<uint64_t, uint32_t> dropped_;  // by cookie
  bool ended_ = false;
};

}  // namespace freeflow::ffl
