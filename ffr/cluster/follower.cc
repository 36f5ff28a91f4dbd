#include "ffr/cluster/follower.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

namespace freeflow::router {
namespace {

constexpr std::chrono::milliseconds kRedialInterval{100};

}  // namespace

Follower::Follower(EventLoop& loop, std::filesystem::path socket, Handler handler,
                   std::function<void()> on_lost)
    : loop_(loop),
      socket_(std::move(socket)),
      handler_(std::move(handler)),
      on_lost_(std::move(on_lost)),
      redial_(loop, [this] { Dial(); }) {
  redial_.Start(kRedialInterval);
}

void Follower::SetPaused(bool paused) {
  in_step_ = false;
  Drop({});
  paused ? redial_.Stop() : redial_.Start(kRedialInterval);
}

void Follower::Dial() {
  if (channel_) return;
  Result<ffo::Channel> channel = ffo::Channel::Connect(socket_);
  if (!channel) return;
  channel->SetTimeout(std::chrono::seconds(1));
  watch_ =
      loop_.Add(os::UniqueFd(fcntl(channel->descriptor(), F_DUPFD_CLOEXEC, 0)), [this] { Read(); });
  if (!watch_) return;
  channel_ = std::move(*channel);
  Ask({});
}

void Follower::Read() {
  if (!arriving_since_) arriving_since_ = Now();
  api::Reply reply;
  if (const Result<> received = channel_->Receive(reply, /*wait=*/false); !received) {
    if (received.error().code != EAGAIN) Drop(received.error().message);
  } else if (!reply.has_update()) {
    Drop(reply.error());
  } else {
    records::Usage usage = handler_(reply.update(), *std::exchange(arriving_since_, std::nullopt));
    if (reply.update().complete() && !std::exchange(in_step_, true)) redial_.Stop();
    Ask(std::move(usage));
  }
}

void Follower::Ask(records::Usage usage) {
  api::Request request;
  request.set_version(ffo::kApiVersion);
  *request.mutable_follow() = std::move(usage);
  if (const Result<> sent = channel_->Send(request); !sent) Drop(sent.error().message);
}

void Follower::Drop(const std::string& why) {
  watch_.reset();
  channel_.reset();
  arriving_since_.reset();
  on_lost_();
  if (!std::exchange(in_step_, false)) return;
  spdlog::warn("going on with the policy and addresses known now: {}", why);
  redial_.Start(kRedialInterval);
}

}  // namespace freeflow::router
