#include "core/device/keys.h"

#include <unordered_map>

namespace freeflow {
namespace {

template <typename Object>
Object* FindInPd(const std::unordered_map<VirtualKey, Object*>& objects, const Pd* pd,
                 VirtualKey key) {
  const auto found = objects.find(key);
  return found != objects.end() && found->second->pd == pd ? found->second : nullptr;
}

}  // namespace

// Programs use 0 and all ones to mean "no key", so neither is ever one.
VirtualKey NewRegionKey(Host& host, const Container& container) {
  for (;;) {
    const VirtualKey key{static_cast<uint32_t>(host.Random()) & ~kWindowKeyBit};
    if (Raw(key) != 0 && !container.regions.contains(key)) return key;
  }
}

VirtualKey NewWindowKey(Host& host, const Container& container) {
  for (;;) {
    const VirtualKey key{static_cast<uint32_t>(host.Random()) | kWindowKeyBit};
    if ((Raw(key) | kKeyTagMask) != UINT32_MAX && !container.windows.contains(StemOf(key))) {
      return key;
    }
  }
}

Region* FindRegion(const Context& context, const Pd* pd, VirtualKey key) {
  return FindInPd(context.container->regions, pd, key);
}

Window* FindWindow(const Context& context, const Pd* pd, VirtualKey key) {
  return FindInPd(context.container->windows, pd, StemOf(key));
}

void SettleKey(const Context& context, Region& region, const nic::ControlResult& result,
               bool may_change) {
  Container& container = *context.container;
  region.lkey = result.lkey;
  region.rkey = result.rkey;
  const VirtualKey physical{Raw(region.rkey)};
  if (may_change && HasVirtualKey(context, region) && !container.grant.outside.empty() &&
      !IsWindowKey(physical) && !container.regions.contains(physical)) {
    container.regions.erase(region.key);
    region.key = physical;
    container.regions[region.key] = &region;
  }
  container.virtual_regions += HasVirtualKey(context, region);
}

}  // namespace freeflow
