// One end of the stream between a guest and its host, in an event loop. It never blocks.
#pragma once

#include <memory>

#include "ffr/loop/event_loop.h"
#include "tools/freeflow/vm/link/frames.pb.h"
#include "tools/freeflow/vm/link/framing.h"

namespace freeflow::vm {

using router::EventLoop;

class Wire {
 public:
  // Neither handler may destroy it.
  Wire(EventLoop& loop, os::UniqueFd stream, std::function<void(std::string_view)> on_frame,
       std::function<void()> on_closed);

  void Send(const google::protobuf::MessageLite& frame);
  size_t unsent_bytes() const { return outbox_.size() - sent_; }
  void DropUnsent();

 private:
  void OnReady();
  void Flush();

  std::function<void(std::string_view)> on_frame_;
  std::function<void()> on_closed_;
  std::unique_ptr<EventLoop::Watch> watch_;  // null once it is closed
  Deframer deframer_;
  std::string outbox_;
  size_t sent_ = 0;
};

// Runs the loop's handlers until `is_done` says so.
void RunUntil(EventLoop& loop, const std::function<bool()>& is_done);

}  // namespace freeflow::vm
