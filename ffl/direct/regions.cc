#include "ffl/direct/regions.h"

#include <fcntl.h>

#include "ffl/runtime/own_pages.h"

namespace freeflow::ffl::direct {
namespace {

void Write(abi::ExportedRegion& entry, const abi::ExportedRegion& region, uint64_t origin) {
  entry.pd = region.pd;
  entry.address = region.address;
  entry.origin = origin;
  entry.length_and_access = region.length_and_access;
  abi::StoreRelease(entry.key, region.key);
}

}  // namespace

Regions::~Regions() {
  if (own_ != nullptr) UnmapOwnPages(own_, sizeof *own_);
}

bool Regions::Attach(abi::RegionTable& exported, int arena) {
  if (own_ != nullptr) UnmapOwnPages(own_, sizeof *own_);
  own_ = reinterpret_cast<abi::RegionTable*>(MapOwnPages(sizeof *own_));
  const int64_t copy = own_ == nullptr ? -1 : Syscall(SYS_fcntl, arena, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return false;
  view_.emplace(static_cast<int>(copy));
  exported_ = &exported;
  for (const auto& [handle, region] : all_) List(region);
  return true;
}

// It has the same entry in both tables.
void Regions::List(const abi::ExportedRegion& region) {
  abi::ExportedRegion* entry = own_->Find(VirtualKey{region.key}, 0);
  const std::byte* data =
      view_->WindowFor(region.origin, region.length()).Find(region.origin, region.length());
  if (entry == nullptr || data == nullptr) return;
  Write(*entry, region, reinterpret_cast<uintptr_t>(data));
  Write(exported_->entries[entry - own_->entries.data()], region, region.origin);
}

void Regions::Add(RegionHandle handle, const abi::ExportedRegion& region) {
  List(all_[handle] = region);
}

std::optional<VirtualKey> Regions::Remove(RegionHandle handle) {
  const auto removed = all_.extract(handle);
  if (!removed || own_ == nullptr) return std::nullopt;
  const VirtualKey key{removed.mapped().key};
  abi::ExportedRegion* entry = own_->Find(key, Raw(key));
  if (entry == nullptr) return std::nullopt;
  abi::StoreRelease(entry->key, 0);
  abi::StoreRelease(exported_->entries[entry - own_->entries.data()].key, 0);
  return key;
}

}  // namespace freeflow::ffl::direct
