// The orchestrator's metrics and health checks. docs/metrics.md lists them.
#pragma once

#include "ffo/base/service/http_server.h"
#include "ffo/daemon/server.h"

namespace freeflow::ffo {

// Both outlive them.
metrics::HttpServer::Routes RoutesOf(View& view, const Server& server);

}  // namespace freeflow::ffo
