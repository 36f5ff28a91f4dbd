#include "core/runtime/rail.h"

#include <algorithm>
#include <optional>

namespace freeflow {

nic::Capabilities CommonCapabilities(std::span<nic::Nic* const> nics) {
  using nic::Capabilities;
  std::optional<Capabilities> common;
  for (const nic::Nic* nic : nics) {
    if (nic == nullptr) continue;
    const Capabilities& next = nic->capabilities();
    if (!common) {
      common = next;
      continue;
    }
    const auto lower = [&](auto... fields) {
      (((*common).*fields = std::min((*common).*fields, next.*fields)), ...);
    };
    lower(&Capabilities::max_queue_depth, &Capabilities::max_sges, &Capabilities::max_inline_bytes,
          &Capabilities::max_message_bytes, &Capabilities::max_reads_in_flight,
          &Capabilities::max_pds, &Capabilities::max_regions, &Capabilities::max_qps,
          &Capabilities::max_srqs, &Capabilities::max_windows, &Capabilities::max_region_bytes,
          &Capabilities::has_atomics, &Capabilities::takes_dma_bufs, &Capabilities::line_bits);
  }
  common->address = {};
  return *common;
}

}  // namespace freeflow
