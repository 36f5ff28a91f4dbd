// The router's connection to its orchestrator, made again whenever that has gone. Meanwhile the
// router goes on with what it knows.
#pragma once

#include <optional>

#include "ffo/client/channel.h"
#include "ffr/loop/ticker.h"

namespace freeflow::router {

class Follower {
 public:
  // It acts on an update, which began to arrive at that time, and says what the tenants now hold.
  using Handler = std::function<records::Usage(const api::Update&, Time)>;

  // `on_lost` is called whenever the connection ends.
  Follower(EventLoop& loop, std::filesystem::path socket, Handler handler,
           std::function<void()> on_lost);

  bool works() const { return redial_.works(); }
  // It is connected, and has been told the whole state.
  bool in_step() const { return in_step_; }

  // While it is paused, it is not in step.
  void SetPaused(bool paused);

 private:
  void Dial();
  void Read();
  void Ask(records::Usage usage);
  void Drop(const std::string& why);

  EventLoop& loop_;
  std::filesystem::path socket_;
  Handler handler_;
  std::function<void()> on_lost_;
  Ticker redial_;
  std::optional<ffo::Channel> channel_;
  std::unique_ptr<EventLoop::Watch> watch_;
  std::optional<Time> arriving_since_;
  bool in_step_ = false;
};

}  // namespace freeflow::router
