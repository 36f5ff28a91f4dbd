// A context's regions that the direct path can use: those in one piece of the arena, which alone
// can be taken back from a peer. Peers find them in the export. The context's own requests find
// them in a private table, which no peer can spoil.
#pragma once

#include <map>
#include <optional>

#include "backends/engine/buffers.h"
#include "core/abi/direct.h"
#include "ffl/direct/arena_view.h"

namespace freeflow::ffl::direct {

// The caller locks, but for Resolve().
class Regions {
 public:
  Regions() = default;
  Regions(const Regions&) = delete;
  Regions& operator=(const Regions&) = delete;
  ~Regions();

  // Lists all regions there, and reaches them through that arena. False if there is no memory.
  bool Attach(abi::RegionTable& exported, int arena);
  // No request is under way, or starts before Attach().
  void Detach() { view_.reset(); }

  void Add(RegionHandle handle, const abi::ExportedRegion& region);
  // Returns its key, if it was listed.
  std::optional<VirtualKey> Remove(RegionHandle handle);

  // Its `data` is null if the lkey gives no such access, or is not listed.
  [[gnu::always_inline]] engine::Buffer Resolve(PdHandle pd, const abi::Sge& sge,
                                                uint32_t rights) const {
    const abi::ExportedRegion* region = own_->Find(sge.key);
    if (region == nullptr || !region->Allows(pd, sge.address, sge.length, rights)) return {};
    return {PointerTo<std::byte>(region->origin + (sge.address - region->address)), sge.length};
  }

 private:
  void List(const abi::ExportedRegion& region);

  std::map<RegionHandle, abi::ExportedRegion> all_;
  abi::RegionTable* exported_ = nullptr;
  abi::RegionTable* own_ = nullptr;  // each `origin` is an address in the view
  std::optional<ArenaView> view_;
};

}  // namespace freeflow::ffl::direct
