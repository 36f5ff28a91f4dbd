// One open device: its link to the router, and all that the library keeps for it.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/abi/control.h"
#include "ffl/device/event_channel.h"
#include "ffl/device/queues.h"
#include "ffl/device/region_memory.h"
#include "ffl/router/attachment.h"
#include "ffl/router/ring_memory.h"

namespace freeflow::ffl {

struct Context final : private Attachment::Owner {
  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  // Waits until the router has let go of everything.
  ~Context();

  // Returns an errno value, or 0.
  int Open(const std::string& container_folder, RailId of_device);

  // For a verb that destroys something. With the router gone, there is nothing left to refuse it.
  abi::Reply CallToDestroy(const abi::Request& request);

  // Withdraws a destroyed object's unread events, of the `written` that the router has reported.
  // Returns how many the program has read, which libibverbs waits to see acknowledged. With the
  // router gone that is unknown, and it returns `acknowledged`. The caller holds `mutex`.
  uint32_t SettleEvents(std::optional<ChannelHandle> channel, const void* object, uint32_t written,
                        uint32_t acknowledged);

  void WakeRouter() const { attachment.WakeRouter(); }

  // Read on the data path.
  abi::DoorbellPage* page = nullptr;
  std::atomic<bool> router_gone{false};

  int open_error = 0;
  Attachment attachment{*this};
  RouterLink& link = attachment.link;
  abi::Limits limits;
  Gid address;
  RailId rail{};
  uint8_t active_speed = 0;
  uint8_t active_width = 0;
  std::atomic<uint32_t> last_handle{0};  // of a PD, region, window or channel
  bool async_end_given = false;          // the program owns the async channel's reading end

  Mutex mutex;  // over the rest; only a CQ's resize holds it across a call to the router
  bool data_path_installed = false;
  RingMemory& ring_memory = attachment.ring_memory;
  uint64_t stubs = 0;
  std::map<ChannelHandle, EventChannel> channels;
  std::map<RegionHandle, std::unique_ptr<RegionMemory>> regions;
  std::map<CqHandle, std::unique_ptr<Cq>> cqs;
  std::map<QpHandle, std::unique_ptr<Qp>> qps;
  std::map<SrqHandle, std::unique_ptr<Srq>> srqs;
  std::map<uint32_t, std::unique_ptr<AddressHandle>> addresses;
  std::map<PdHandle, uint32_t> addresses_in_pd;

  // At most one is set, on a direct path. Each has a lock of its own, which comes before `mutex`.
  std::unique_ptr<direct::DirectContext> direct;
  std::unique_ptr<card::CardContext> card;

 private:
  int ReturnObjects(RouterLink& to) override;
  void OnDetach() override;
  void OnJoined() override;
  int OnReattach() override { return direct ? direct->Reattach() : 0; }
  void OnRouterGone() override;
};

// For a completion that the router has not seen. The caller has disarmed the CQ.
void RaiseCompletionEvent(Cq& cq);

}  // namespace freeflow::ffl
