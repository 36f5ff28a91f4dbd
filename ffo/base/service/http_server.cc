#include "ffo/base/service/http_server.h"

#include <civetweb.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <string_view>

namespace freeflow::metrics {
namespace {

constexpr int kNiceness = 5;
constexpr const char* kPlainText = "text/plain; charset=utf-8";

int Send(mg_connection* connection, int status, const std::string& body,
         const char* type = kPlainText) {
  mg_response_header_start(connection, status);
  mg_response_header_add(connection, "Content-Type", type, -1);
  mg_response_header_add(connection, "Content-Length", std::to_string(body.size()).c_str(), -1);
  if (status == 405) mg_response_header_add(connection, "Allow", "GET, HEAD", -1);
  mg_response_header_send(connection);
  if (std::string_view(mg_get_request_info(connection)->request_method) != "HEAD")
    mg_write(connection, body.data(), body.size());
  return status;
}

int SendVerdict(mg_connection* connection, const Result<>& check) {
  return check ? Send(connection, 200, "ok\n")
               : Send(connection, 503, check.error().message + '\n');
}

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::Start(const admin::ListenAddress& address,
                                                      Routes routes) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(routes)));
  mg_callbacks callbacks{};
  callbacks.begin_request = [](mg_connection* connection) {
    return static_cast<HttpServer*>(mg_get_request_info(connection)->user_data)->Answer(connection);
  };
  callbacks.init_thread = [](const mg_context* /*context*/, int /*kind*/) -> void* {
    setpriority(PRIO_PROCESS, gettid(), kNiceness);
    return nullptr;
  };
  const std::string where = address.Format();
  // clang-format off
  auto options = std::to_array<const char*>({
      "listening_ports", where.c_str(),
      "num_threads", "4",
      "connection_queue", "16",
      "max_request_size", "16384",
      "request_timeout_ms", "5000",
      nullptr});
  // clang-format on
  mg_init_library(0);
  server->context_ = mg_start(&callbacks, server.get(), options.data());
  if (server->context_ != nullptr) return server;
  return Failure{"cannot serve metrics on " + where +
                 ": the port is taken or needs root, or the address is not this host's; give "
                 "--metrics another"};
}

HttpServer::~HttpServer() {
  if (context_ != nullptr) mg_stop(context_);
}

int HttpServer::Answer(mg_connection* connection) const {
  const mg_request_info& request = *mg_get_request_info(connection);
  const std::string_view method = request.request_method;
  const std::string_view path = request.local_uri == nullptr ? "" : request.local_uri;
  if (method != "GET" && method != "HEAD") return Send(connection, 405, "use GET\n");
  if (path == "/healthz") return SendVerdict(connection, routes_.health());
  if (path == "/readyz") return SendVerdict(connection, routes_.readiness());
  if (path != "/metrics") return Send(connection, 404, "try /metrics, /healthz or /readyz\n");
  const Result<std::string> page = routes_.metrics();
  return page ? Send(connection, 200, *page, "text/plain; version=0.0.4; charset=utf-8")
              : SendVerdict(connection, page.error());
}

}  // namespace freeflow::metrics
