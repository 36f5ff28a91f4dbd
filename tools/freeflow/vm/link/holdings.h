// The memory that the router holds for one context, as its successful requests tell.
#pragma once

#include <map>
#include <utility>
#include <variant>

#include "core/abi/control.h"

namespace freeflow::vm {

enum class HeldAs : uint8_t { kPage, kRegion, kCq, kCqSlots, kSrq, kSrqSlots, kQp };

template <typename Memory>
class Holdings {
 public:
  using Key = std::pair<HeldAs, uint32_t>;  // with the object's handle

  // The request has succeeded, and came with `memory`.
  void Note(const abi::Request& request, Memory memory) {
    std::visit([&](const auto& body) { Apply(body, memory); }, request);
  }

  const std::map<Key, Memory>& all() const { return held_; }

 private:
  using enum HeldAs;

  void Hold(HeldAs kind, uint32_t handle, Memory& memory) {
    held_[{kind, handle}] = std::move(memory);
  }

  void Apply(const abi::Hello& /*body*/, Memory& memory) { Hold(kPage, 0, memory); }
  void Apply(const abi::RegisterMemory& body, Memory& memory) {
    Hold(kRegion, Raw(body.region), memory);
  }
  void Apply(const abi::CreateCq& body, Memory& memory) { Hold(kCq, Raw(body.cq), memory); }
  void Apply(const abi::ResizeCq& body, Memory& memory) { Hold(kCqSlots, Raw(body.cq), memory); }
  void Apply(const abi::CreateSrq& body, Memory& memory) { Hold(kSrq, Raw(body.srq), memory); }
  void Apply(const abi::ResizeSrq& body, Memory& memory) { Hold(kSrqSlots, Raw(body.srq), memory); }
  void Apply(const abi::CreateQp& body, Memory& memory) { Hold(kQp, Raw(body.qp), memory); }

  void Apply(const abi::DeregisterMemory& body, Memory& /*none*/) {
    held_.erase({kRegion, Raw(body.region)});
  }
  void Apply(const abi::ReplaceRegion& body, Memory& /*none*/) {
    held_.erase({kRegion, Raw(body.region)});
  }
  void Apply(const abi::DestroyQp& body, Memory& /*none*/) { held_.erase({kQp, Raw(body.qp)}); }
  void Apply(const abi::DestroyCq& body, Memory& /*none*/) {
    for (const HeldAs kind : {kCq, kCqSlots}) held_.erase({kind, Raw(body.cq)});
  }
  void Apply(const abi::DestroySrq& body, Memory& /*none*/) {
    for (const HeldAs kind : {kSrq, kSrqSlots}) held_.erase({kind, Raw(body.srq)});
  }

  void Apply(const auto& /*body*/, Memory& /*none*/) {}

  std::map<Key, Memory> held_;
};

}  // namespace freeflow::vm
