// Regions whose memory the router does not map (core/abi/relay.h). The library reaches them by
// their addresses, so it follows the calls that would take the pages away from under a region.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/abi/relay.h"
#include "ffl/memory/proc/address_space.h"
#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {

struct RelayedPages;

// Keeps a range of the program's memory within the relay's reach for as long as it lives.
class RelayedRange {
 public:
  explicit RelayedRange(Range bytes);
  RelayedRange(const RelayedRange&) = delete;
  RelayedRange& operator=(const RelayedRange&) = delete;
  // Waits for an access that is under way.
  ~RelayedRange();

  FileRange extent() const;

 private:
  std::shared_ptr<RelayedPages> pages_;
};

// Calls `access` with the places of the bytes that a request is for. Returns its result, or EFAULT.
int AccessRelayed(const abi::RelayRequest& request,
                  const std::function<int(std::span<const iovec>)>& access);

// It costs one load unless the process has relayed regions.
bool IsAnyRelayedIn(Range addresses);

// Keeps the relay off the regions that overlap some addresses, while their mappings change.
class RelayPause {
 public:
  explicit RelayPause(Range addresses);
  RelayPause(const RelayPause&) = delete;
  RelayPause& operator=(const RelayPause&) = delete;
  ~RelayPause();

  // The program is about to unmap or discard those pages. As on a NIC, the regions keep them.
  void Rescue(Range addresses) const;
  // Those pages have been remapped to `to`.
  void Follow(Range addresses, uintptr_t to) const;

 private:
  std::vector<std::shared_ptr<RelayedPages>> regions_;
};

inline void RescueRelayedIn(Range addresses) {
  if (IsAnyRelayedIn(addresses)) RelayPause(addresses).Rescue(addresses);
}

void ForgetRelayedInChild();

}  // namespace freeflow::ffl
