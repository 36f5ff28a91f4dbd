// The orchestrator's metrics and health checks. docs/metrics.md lists them.
#pragma once

#include "ffo/daemon/server.h"
#include "ffr/metrics/http_server.h"

namespace freeflow::ffo {

// Both outlive them.
metrics::HttpServer::Routes RoutesOf(View& view, const Server& server);

}  // namespace freeflow::ffo
