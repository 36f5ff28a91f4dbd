#include "ffl/card/keys.h"

namespace freeflow::ffl::card {

KeyPair Keys::Fill(VirtualKey key) {
  const std::scoped_lock lock(lock_);
  const auto found = regions_.find(key);
  if (found == regions_.end()) return {};
  return CachedAt(key) = {key, found->second};
}

void Keys::AddRegion(VirtualKey key, PhysicalKey physical) {
  const std::scoped_lock lock(lock_);
  if (physical != PhysicalKey{}) regions_[key] = physical;
}

void Keys::RemoveRegion(VirtualKey key) {
  const std::scoped_lock lock(lock_);
  regions_.erase(key);
  CachedAt(key) = KeyPair{};
}

void Keys::AddWindow(VirtualKey key, PhysicalKey physical) {
  const std::scoped_lock lock(lock_);
  windows_[StemOf(physical)] = key;
}

VirtualKey Keys::OnInvalidated(PhysicalKey physical, abi::CardPage& page) {
  const std::scoped_lock lock(lock_);
  page.invalidated[page.invalidations % page.invalidated.size()] = physical;
  ++page.invalidations;
  const auto window = windows_.extract(StemOf(physical));
  return window ? WithTagOf(window.mapped(), physical) : VirtualKey{};
}

void Keys::Clear() {
  const std::scoped_lock lock(lock_);
  regions_.clear();
  for (std::atomic<KeyPair>& cached : cache_) cached = KeyPair{};
}

}  // namespace freeflow::ffl::card
