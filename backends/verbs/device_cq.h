// A physical CQ. A family of devices can derive from it, to tell what a `struct ibv_wc` leaves out.
#pragma once

#include <cstdint>
#include <memory>

#include "backends/verbs/device/owned.h"

namespace freeflow::verbs {

class DeviceCq {
 public:
  // For a worker. Null, with errno set, if the device refuses. `owner` comes back with each event.
  using Maker = std::unique_ptr<DeviceCq> (*)(ibv_comp_channel* channel, uint32_t entries,
                                              void* owner);

  static std::unique_ptr<DeviceCq> Make(ibv_comp_channel* channel, uint32_t entries, void* owner) {
    auto made = std::make_unique<DeviceCq>();
    made->cq_.reset(ibv_create_cq(channel->context, static_cast<int>(entries), owner, channel, 0));
    return made->cq_ ? std::move(made) : nullptr;
  }
  virtual ~DeviceCq() = default;

  ibv_cq* get() const { return cq_.get(); }

  // As ibv_poll_cq(), for at most 64.
  int Poll(int most, ibv_wc* completions) {
    const int count = ibv_poll_cq(cq_.get(), most, completions);
    polled_ += count;
    return count;
  }
  // Bit i is clear if completion i of the last poll, which took `count`, is known not to be of a
  // solicited message. An event too many is harmless, but one too few is a hang.
  virtual uint64_t FindSolicited(int /*count*/) { return UINT64_MAX; }

 protected:
  Owned<ibv_cq> cq_;
  uint32_t polled_ = 0;
};

}  // namespace freeflow::verbs
