// The router's metrics and health checks. docs/metrics.md lists them.
#pragma once

#include "ffo/base/service/http_server.h"
#include "ffr/metrics/snapshot.h"

namespace freeflow::router {

// `snapshot` outlives them.
metrics::HttpServer::Routes RoutesOf(Snapshot& snapshot);

}  // namespace freeflow::router
