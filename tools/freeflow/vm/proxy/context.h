// One context of a guest's program, as its router sees it. It does what the library's Attachment
// does for a container: the guest takes no part in a router's restart, and may even be paused.
#pragma once

#include <map>
#include <optional>

#include "tools/freeflow/vm/link/holdings.h"
#include "tools/freeflow/vm/proxy/router_calls.h"

namespace freeflow::vm {

class Context {
 public:
  struct Setting {
    EventLoop& loop;
    const std::filesystem::path& folder;  // the container's
    int ram;
    uint64_t id;
    std::function<void(const frames::FromHost&)> tell_guest;
    // The router has let go of the context's memory. It destroys the context.
    std::function<void()> on_end;
  };

  // Null if no router is there.
  static std::unique_ptr<Context> Open(Setting setting);
  explicit Context(Setting setting) : setting_(std::move(setting)) {}

  // A request is unanswered.
  bool is_busy() const { return request_.has_value(); }
  size_t waiting_runs() const { return request_ ? request_->memory.runs.size() : 0; }

  // Unless it is busy.
  void Forward(Result<GuestRequest, Refusal> request);
  void RingDoorbell() const;
  void HangUp();

 private:
  struct Channel {
    std::unique_ptr<EventLoop::Watch> reading_end;
    os::UniqueFd writing_end;  // for the next router
  };

  void Continue();
  void OnReply(std::string_view reply, std::vector<os::UniqueFd> descriptors);
  void Answer(std::string_view reply);
  bool MakeChannel(ChannelHandle handle);
  void PassEvents(ChannelHandle handle);
  void PassAllEvents();

  void WatchLifeline(os::UniqueFd lifeline);
  void OnNotice();
  void Join(ContextId token);
  void OnJoined(std::vector<os::UniqueFd> bells);
  GuestMemory AllRings() const;
  void OnRouterClosed();

  Setting setting_;
  std::unique_ptr<RouterCalls> router_;
  os::UniqueFd doorbell_;
  std::unique_ptr<EventLoop::Watch> lifeline_;
  std::map<ChannelHandle, Channel> channels_;
  Holdings<GuestMemory> held_;

  std::optional<GuestRequest> request_;
  bool is_sent_ = false;
  Channel new_channel_;  // of that request
  bool is_hung_up_ = false;

  bool is_resting_ = false;
  std::unique_ptr<RouterCalls> next_router_;
  os::UniqueFd old_lifeline_;  // while it joins that
};

}  // namespace freeflow::vm
