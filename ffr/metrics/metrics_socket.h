// Gives the metrics to whoever connects to a Unix socket in the host's folder. On Kubernetes, the
// node's agent reads them there and decides who may see them.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <thread>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

class MetricsSocket {
 public:
  // `page` is called on a thread of this object's. After a failure, the reader gets nothing.
  MetricsSocket(os::UniqueFd listener, std::function<Result<std::string>()> page);
  ~MetricsSocket();
  MetricsSocket(const MetricsSocket&) = delete;
  MetricsSocket& operator=(const MetricsSocket&) = delete;

 private:
  void Serve() const;

  os::UniqueFd listener_;
  std::function<Result<std::string>()> page_;
  std::jthread thread_;
};

}  // namespace freeflow::router
