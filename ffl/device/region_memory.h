// A region's memory, in whichever way the router reaches it: shared if that harms nothing, and
// otherwise relayed if the router has a relay. A dma-buf goes to the router's NIC as it is.
#pragma once

#include <cstdint>
#include <optional>

#include "ffl/memory/relay/relayed_range.h"
#include "ffl/memory/sharing.h"
#include "ffl/router/router_link.h"

namespace freeflow::ffl {

class RegionMemory {
 public:
  // Once. Returns the router's reply, or an error of the library's.
  abi::Reply Register(RouterLink& link, const abi::RegisterMemory& creation, uintptr_t address,
                      uint64_t length);
  // The same for a range of a dma-buf. `fd` stays the caller's.
  abi::Reply RegisterDmaBuf(RouterLink& link, const abi::RegisterMemory& creation, int fd,
                            Range offsets);
  std::optional<uint64_t> FindOrigin() const {
    return shared_ ? shared_->FindOrigin() : std::nullopt;
  }
  // Brings it to the context's next router. Returns an errno value, or 0.
  int ReturnTo(RouterLink& link, RegionHandle region) const;

  // What the program has asked for. None for a dma-buf.
  struct Request {
    uint64_t start;
    uint64_t length;
    uint64_t iova;
    uint32_t pd;
    uint32_t access;
  };
  std::optional<Request> request;

 private:
  abi::Reply RegisterRelayed(RouterLink& link, const abi::RegisterMemory& creation, Range bytes);

  FileRange DmaBufExtent() const {
    return {dma_buf_.get(), dma_buf_offsets_.start, dma_buf_offsets_.length(),
            abi::ExtentKind::kDmaBuf};
  }

  uint32_t access_ = 0;
  std::optional<SharedRange> shared_;
  std::optional<RelayedRange> relayed_;
  PrivateFd dma_buf_;  // for the next router
  Range dma_buf_offsets_{};
};

}  // namespace freeflow::ffl
