// A container's own memory keys. An lkey is checked here against its region's PD, bounds and
// rights. The keys of its peers are in core/datapath/rkey_cache.h.
#pragma once

#include <optional>

#include "core/device/context.h"
#include "core/host/host.h"

namespace freeflow {

// The top bit tells a window's key from a region's.
inline constexpr uint32_t kWindowKeyBit = 1U << 31;
constexpr bool IsWindowKey(VirtualKey key) { return (Raw(key) & kWindowKeyBit) != 0; }

VirtualKey NewRegionKey(Host& host, const Container& container);
VirtualKey NewWindowKey(Host& host, const Container& container);

// The NIC has registered the region. Programs pass keys to their peers unseen, and a host outside
// has no router to translate them. So a container that may talk to one gets the NIC's own.
void SettleKey(const Context& context, Region& region, const nic::ControlResult& result,
               bool may_change);

// The region or window with that key in that PD, or null. A window's tag is not looked at.
Region* FindRegion(const Context& context, const Pd* pd, VirtualKey key);
Window* FindWindow(const Context& context, const Pd* pd, VirtualKey key);

inline bool Covers(const Region& region, uint64_t address, uint64_t length) {
  const uint64_t offset = address - region.creation.address;
  return offset <= region.memory.size && length <= region.memory.size - offset;
}

// The entry's region, or null if the queue may not use those bytes with `rights`.
inline const Region* CheckSge(LkeyScope& keys, const Unchecked<abi::Sge>& unchecked,
                              uint32_t rights) {
  const abi::Sge& entry = unchecked.value;
  if (keys.epoch != keys.context->region_epoch || keys.recent->key != entry.key) [[unlikely]] {
    const Region* found = FindRegion(*keys.context, keys.pd, entry.key);
    if (found == nullptr) return nullptr;
    keys.recent = found;
    keys.epoch = keys.context->region_epoch;
  }
  const Region& region = *keys.recent;
  return Covers(region, entry.address, entry.length) && (region.creation.access & rights) == rights
             ? &region
             : nullptr;
}

// Fills in the segment for the NIC, if CheckSge() allows.
// (Here and below, returning a std::optional would cost a stalled load on every request.)
inline bool TranslateSge(LkeyScope& keys, const Unchecked<abi::Sge>& entry, uint32_t rights,
                         nic::Sge& sge) {
  const Region* region = CheckSge(keys, entry, rights);
  if (region == nullptr) return false;
  sge = {entry.value.address, entry.value.length, region->lkey};
  return true;
}

// Whether the region is on the rail that hosts outside reach, with a key that they could not use
// since it is not the NIC's own.
inline bool HasVirtualKey(const Context& context, const Region& region) {
  return context.rail->id == RailId{} && region.lkey != nic::kNoKey &&
         Raw(region.key) != Raw(region.rkey);
}

}  // namespace freeflow
