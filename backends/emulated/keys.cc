#include "backends/emulated/keys.h"

namespace freeflow::emulated {

std::optional<PhysicalKey> Keys::AddRegion(const Region& region) {
  const std::optional<uint32_t> number = regions_.Insert(region);
  return number ? std::optional(PhysicalKey{*number}) : std::nullopt;
}

std::optional<PhysicalKey> Keys::AddWindow(PhysicalPd pd, WindowType type) {
  const std::optional<uint32_t> number = windows_.Insert({pd, type});
  return number ? std::optional(PhysicalKey{kWindowBit | *number << 8}) : std::nullopt;
}

bool Keys::EraseWindow(PhysicalKey stem) {
  if (FindWindow(stem) == nullptr) return false;
  windows_.Erase(NumberOf(stem));
  return true;
}

bool Keys::ChangeWindow(PhysicalQpn qpn, const nic::SendRequest& request) {
  Window* window = FindWindow(request.rkey);
  if (window == nullptr) return false;
  *window = {window->pd, window->type, request.rkey};
  if (request.opcode == Opcode::kBindWindow) {
    window->region = request.window_region;
    window->qpn = qpn;
    window->access = request.window_access;
    window->address = request.remote_address;
    window->length = request.window_bytes;
  }
  return true;
}

const Window* Keys::FindBound(PhysicalPd pd, PhysicalQpn qpn, PhysicalKey key) {
  const Window* window = FindWindow(key);
  const bool usable = window != nullptr && window->key == key && window->pd == pd &&
                      window->region != nic::kNoKey &&
                      (window->type == WindowType::kType1 || window->qpn == qpn);
  return usable ? window : nullptr;
}

bool Keys::CanInvalidate(PhysicalPd pd, PhysicalQpn qpn, PhysicalKey key) {
  const Window* window = FindBound(pd, qpn, key);
  return window != nullptr && window->type == WindowType::kType2;
}

Buffer Keys::ResolveRuns(const Region& region, uint64_t offset, uint32_t length) {
  const uint64_t size = region.unmapped_bytes;
  if (region.runs == nullptr || offset >= size || length > size - offset) return {};
  const std::span<std::byte> first = region.runs->PieceAt(offset, length);
  return {first.data(), length, nullptr, first.size() == length ? nullptr : region.runs, offset};
}

RegionPart Keys::Locate(PhysicalPd pd, PhysicalKey key, uint64_t address, uint32_t length,
                        uint32_t rights) {
  const Region* region = regions_.Find(Raw(key));
  if (region == nullptr || region->relayed == nullptr) {
    const Buffer buffer = Resolve(pd, key, address, length, rights);
    return {.data = buffer.data,
            .loss = buffer.loss,
            .offset = buffer.offset,
            .length = buffer.length,
            .runs = buffer.runs};
  }
  const uint64_t offset = address - region->address;
  if (region->pd != pd || (region->access & rights) != rights || offset > region->unmapped_bytes ||
      length > region->unmapped_bytes - offset) {
    return {};
  }
  return {.relayed = region->relayed, .offset = offset, .length = length};
}

RegionPart Keys::LocateRemote(PhysicalPd pd, PhysicalQpn qpn, const nic::SendRequest& request,
                              uint32_t rights) {
  if ((Raw(request.rkey) & kWindowBit) == 0)
    return Locate(pd, request.rkey, request.remote_address, request.length, rights);
  const Window* window = FindBound(pd, qpn, request.rkey);
  if (window == nullptr || (window->access & rights) != rights) return {};
  const uint64_t offset =
      request.remote_address - (window->access & access_flag::kZeroBased ? 0 : window->address);
  if (offset > window->length || request.length > window->length - offset) return {};
  return Locate(pd, window->region, window->address + offset, request.length,
                RegionRightsFor(rights));
}

}  // namespace freeflow::emulated
