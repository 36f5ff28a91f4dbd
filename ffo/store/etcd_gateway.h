// Calls etcd's v3 API as JSON over HTTP. It keeps to one member until that one fails.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/types/result.h"
#include "ffo/base/names/token.h"

namespace freeflow::ffo {

inline constexpr const char* kEtcdIsFull =
    "it is full; run etcdctl's `compact`, `defrag` and `alarm disarm`, and start it with "
    "--auto-compaction-retention=1";

// Any thread may call it.
class EtcdGateway {
 public:
  EtcdGateway(std::vector<std::string> urls, std::optional<Token::Credentials> credentials);

  // Tries every member, and for long enough that they can elect a leader.
  Result<nlohmann::json> Call(const std::string& path, const nlohmann::json& request);

  // Hands each message of a stream to `on_message`, until that returns a failure, the stream
  // breaks, the member is given up, or Interrupt() is called.
  Failure Stream(const std::string& path, const nlohmann::json& request,
                 const std::function<Result<>(const nlohmann::json&)>& on_message);
  void Interrupt() { ++interruptions_; }

 private:
  struct Exchange;

  Result<> Perform(Exchange& exchange);

  std::vector<std::string> urls_;
  std::optional<Token::Credentials> credentials_;
  std::atomic<size_t> turn_{0};  // picks the member
  std::atomic<size_t> interruptions_{0};
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> idle_handles_;  // each keeps its connections open
};

}  // namespace freeflow::ffo
