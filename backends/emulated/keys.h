// A NIC's regions and windows, and what their keys give access to.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "backends/emulated/slot_table.h"
#include "backends/engine/buffers.h"
#include "core/nic/nic.h"

namespace freeflow::emulated {

using engine::Buffer;
using Region = nic::RegisterMemory;

struct Window {
  PhysicalPd pd{};
  WindowType type{};
  PhysicalKey key = nic::kNoKey;
  // While it is bound.
  PhysicalKey region = nic::kNoKey;
  PhysicalQpn qpn{};
  uint32_t access = 0;
  uint64_t address = 0;
  uint64_t length = 0;
};

class Keys {
 public:
  // None if the table is full.
  std::optional<PhysicalKey> AddRegion(const Region& region);
  std::optional<PhysicalKey> AddWindow(PhysicalPd pd, WindowType type);
  const Region* FindRegion(PhysicalKey key) { return regions_.Find(Raw(key)); }
  void EraseRegion(PhysicalKey key) { regions_.Erase(Raw(key)); }
  // These are false if there is no such window.
  bool EraseWindow(PhysicalKey stem);
  bool ChangeWindow(PhysicalQpn qpn, const nic::SendRequest& request);

  // Whether a peer of that QP may invalidate the key.
  bool CanInvalidate(PhysicalPd pd, PhysicalQpn qpn, PhysicalKey key);
  void Invalidate(PhysicalKey key) { FindWindow(key)->region = nic::kNoKey; }

  // The bytes that a region's key gives access to. Their `data` is null if it gives none, or if the
  // region is relayed.
  Buffer Resolve(PhysicalPd pd, PhysicalKey key, uint64_t address, uint32_t length,
                 uint32_t rights) {
    const Region* region = regions_.Find(Raw(key));
    if (region == nullptr || region->pd != pd || (region->access & rights) != rights ||
        IsLost(region->loss)) {
      return {};
    }
    const uint64_t offset = address - region->address;
    const size_t size = region->memory.size();
    if (offset > size || length > size - offset) [[unlikely]]
      return ResolveRuns(*region, offset, length);
    return {region->memory.data() + offset, length, region->loss};
  }

  // The same for a request that came to that QP, with a region's key or a window's.
  Buffer ResolveRemote(PhysicalPd pd, PhysicalQpn qpn, const nic::SendRequest& request,
                       uint32_t rights) {
    if (Raw(request.rkey) & kWindowBit) {
      const RegionPart part = LocateRemote(pd, qpn, request, rights);
      return {part.data, part.length, part.loss, part.runs, part.offset};
    }
    return Resolve(pd, request.rkey, request.remote_address, request.length, rights);
  }

  // The same two for any region, mapped or relayed. The `length` is 0 if the key gives no access.
  RegionPart Locate(PhysicalPd pd, PhysicalKey key, uint64_t address, uint32_t length,
                    uint32_t rights);
  RegionPart LocateRemote(PhysicalPd pd, PhysicalQpn qpn, const nic::SendRequest& request,
                          uint32_t rights);

 private:
  // A window's key is this bit, its number, and a tag.
  static constexpr uint32_t kWindowBit = 1U << 31;

  static Buffer ResolveRuns(const Region& region, uint64_t offset, uint32_t length);
  static uint32_t NumberOf(PhysicalKey key) { return (Raw(key) ^ kWindowBit) >> 8; }
  Window* FindWindow(PhysicalKey key) { return windows_.Find(NumberOf(key)); }
  const Window* FindBound(PhysicalPd pd, PhysicalQpn qpn, PhysicalKey key);

  SlotTable<Region, 23, 8> regions_;
  SlotTable<Window, 20, 3> windows_;
};

}  // namespace freeflow::emulated
