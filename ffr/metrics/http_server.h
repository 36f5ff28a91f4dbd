// Serves /metrics, /healthz and /readyz, on threads of its own at a low priority.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ffr/admin/listen_address.h"
#include "ffr/os/result.h"

struct mg_connection;
struct mg_context;

namespace freeflow::metrics {

class HttpServer {
 public:
  // Several may be called at once. A failure is answered with status 503 and its message.
  struct Routes {
    std::function<os::Result<std::string>()> metrics;
    std::function<os::MaybeFailure()> health;
    std::function<os::MaybeFailure()> readiness;
  };

  static os::Result<std::unique_ptr<HttpServer>> Start(const admin::ListenAddress& address,
                                                       Routes routes);
  // Waits for the requests that are being served.
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

 private:
  explicit HttpServer(Routes routes) : routes_(std::move(routes)) {}

  int Answer(mg_connection* connection) const;

  Routes routes_;
  mg_context* context_ = nullptr;
};

}  // namespace freeflow::metrics
