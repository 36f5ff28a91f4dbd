// The messages of the API (api.proto) on one connection.
#pragma once

#include <chrono>
#include <filesystem>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"
#include "ffo/client/api.pb.h"

namespace freeflow::ffo {

inline constexpr uint32_t kApiVersion = 1;

class Channel {
 public:
  static constexpr size_t kMaxMessageBytes = size_t{256} << 20;

  explicit Channel(os::UniqueFd socket) : socket_(std::move(socket)) {}
  static Result<Channel> Connect(const std::filesystem::path& socket);

  // How long the calls here wait for the other side. With 0, they wait for ever.
  void SetTimeout(std::chrono::seconds time_limit);

  // As it goes on the connection.
  static std::string Framed(const google::protobuf::MessageLite& message);
  Result<> Send(const google::protobuf::MessageLite& message);
  // Without `wait`, a message that is not all there yet is a failure whose `error` is EAGAIN.
  Result<> Receive(google::protobuf::MessageLite& message, bool wait = true);
  // A refusal by the orchestrator is a failure whose `error` is 0.
  Result<api::Reply> Call(api::Request request);

  int descriptor() const { return socket_.get(); }

 private:
  os::UniqueFd socket_;
  std::string received_;
  size_t filled_ = 0;
};

}  // namespace freeflow::ffo
