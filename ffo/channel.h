// The messages of the API (api.proto) on one connection.
#pragma once

#include <chrono>
#include <filesystem>

#include "ffo/api.pb.h"
#include "ffr/os/result.h"
#include "ffr/os/unique_fd.h"

namespace freeflow::ffo {

inline constexpr uint32_t kApiVersion = 1;

class Channel {
 public:
  static constexpr size_t kMaxMessageBytes = size_t{256} << 20;

  explicit Channel(os::UniqueFd socket) : socket_(std::move(socket)) {}
  static os::Result<Channel> Connect(const std::filesystem::path& socket);

  // How long the calls here wait for the other side. With 0, they wait for ever.
  void SetPatience(std::chrono::seconds patience);

  // As it goes on the connection.
  static std::string Framed(const google::protobuf::MessageLite& message);
  os::MaybeFailure Send(const google::protobuf::MessageLite& message);
  // Without `wait`, a message that is not all there yet is a failure whose `error` is EAGAIN.
  os::MaybeFailure Receive(google::protobuf::MessageLite& message, bool wait = true);
  // A refusal by the orchestrator is a failure whose `error` is 0.
  os::Result<api::Reply> Call(api::Request request);

  int descriptor() const { return socket_.get(); }

 private:
  os::UniqueFd socket_;
  std::string received_;
  size_t filled_ = 0;
};

}  // namespace freeflow::ffo
