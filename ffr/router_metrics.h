// The router's metrics and health checks. docs/metrics.md lists them.
#pragma once

#include "ffr/census.h"
#include "ffr/metrics/http_server.h"

namespace freeflow::router {

// `census` outlives them.
metrics::HttpServer::Routes RoutesOf(Census& census);

}  // namespace freeflow::router
