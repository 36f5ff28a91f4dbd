// ffr: the router daemon. `freeflow up` starts it; it can also run in the foreground.
#include <spdlog/spdlog.h>

#include "ffr/router.h"

namespace freeflow::router {
namespace {

Result<> Serve(admin::Daemon& daemon) {
  Result<std::unique_ptr<Router>> router = Router::Start(daemon);
  if (!router) return router.error();
  RETURN_IF_ERROR((*router)->Run());
  spdlog::info("router stopped");
  return {};
}

}  // namespace
}  // namespace freeflow::router

int main(int argc, char** argv) {
  using freeflow::admin::HostFolder;
  // Otherwise libibverbs keeps the memory of every queue on a card that has failed.
  setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", /*overwrite=*/1);
  return freeflow::admin::RunDaemon({argv, static_cast<size_t>(argc)}, &HostFolder::router,
                                    freeflow::router::Serve);
}
