// Serves /metrics, /healthz and /readyz, on threads of its own at a low priority.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/types/result.h"
#include "ffo/base/host/listen_address.h"

struct mg_connection;
struct mg_context;

namespace freeflow::metrics {

class HttpServer {
 public:
  // Several may be called at once. A failure is answered with status 503 and its message.
  struct Routes {
    std::function<Result<std::string>()> metrics;
    std::function<Result<>()> health;
    std::function<Result<>()> readiness;
  };

  static Result<std::unique_ptr<HttpServer>> Start(const admin::ListenAddress& address,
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
