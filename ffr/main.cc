// ffr: the router daemon. `freeflow up` starts it; it can also run in the foreground.
#include <spdlog/spdlog.h>

#include "ffr/router.h"

namespace freeflow::router {
namespace {

os::MaybeFailure Serve(admin::Daemon& daemon) {
  os::Result<std::unique_ptr<Router>> router = Router::Start(daemon);
  if (!router) return router.failure();
  if (os::MaybeFailure failure = (*router)->Run()) return failure;
  spdlog::info("router stopped");
  return std::nullopt;
}

}  // namespace
}  // namespace freeflow::router

int main(int argc, char** argv) {
  using freeflow::admin::HostFolder;
  return freeflow::admin::RunDaemon({argv, static_cast<size_t>(argc)}, &HostFolder::router,
                                    freeflow::router::Serve);
}
