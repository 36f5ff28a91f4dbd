// ffr: the router daemon. `freeflow up` starts it; it can also run in the foreground.
#include <fcntl.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "ffr/admin/settings_flags.h"
#include "ffr/router.h"

namespace freeflow::router {
namespace {

constexpr size_t kLogBytes = size_t{4} << 20;

void RaiseLimit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);
}

// Whoever started the router waits for the end of its output, and takes any text as a failure.
void LeaveStarter(const admin::HostFolder& folder) {
  const os::UniqueFd null(open("/dev/null", O_WRONLY | O_CLOEXEC));
  const os::UniqueFd log(open(folder.log().c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const int quiet = null.get() >= 0 ? null.get() : log.get();
  if (quiet < 0) return;
  dup2(quiet, STDOUT_FILENO);
  dup2(log.get() >= 0 ? log.get() : quiet, STDERR_FILENO);
}

os::MaybeFailure Serve(const Options& options, bool background) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  umask(022);
  if (os::MaybeFailure failure = folder.Prepare()) return failure;
  const os::UniqueFd lock(
      open(folder.lock().c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock) return os::SystemFailure("cannot open " + folder.lock().string());
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return os::Failure{"a router runs in " + folder.path().string() +
                       " already; stop it with `freeflow down`, or set FREEFLOW_DIR"};
  }

  if (background) {
    spdlog::set_default_logger(spdlog::rotating_logger_st("ffr", folder.log(), kLogBytes, 1));
  }
  spdlog::flush_on(spdlog::level::info);
  RaiseLimit(RLIMIT_NOFILE);
  RaiseLimit(RLIMIT_MEMLOCK);
  os::Result<std::unique_ptr<Router>> router = Router::Start(folder, options);
  if (!router) return router.failure();
  spdlog::info("router started in {} mode", admin::kModeNames.at(Raw(options.mode)));
  if (background) LeaveStarter(folder);
  if (!(*router)->Run()) return os::Failure{"the NIC has failed"};
  spdlog::info("router stopped");
  return std::nullopt;
}

int Main(int argc, char** argv) {
  CLI::App app("The FreeFlow router. FREEFLOW_DIR names its folder.", "ffr");
  admin::Settings settings;
  admin::AddSettingsFlags(app, settings);
  std::string mode = "adaptive";
  bool no_realtime = false;
  bool background = false;
  app.add_option("--mode", mode, "How to wait for work")
      ->check(CLI::IsMember(
          std::vector<std::string>(admin::kModeNames.begin(), admin::kModeNames.end())));
  app.add_flag("--no-realtime", no_realtime, "Never use SCHED_FIFO");
  app.add_flag("--background", background,
               "Log to router.log, and close stdout and stderr once ready");
  CLI11_PARSE(app, argc, argv);

  std::signal(SIGPIPE, SIG_IGN);
  const os::MaybeFailure failure =
      Serve({*admin::ParseMode(mode), !no_realtime, settings}, background);
  if (failure) std::cerr << "ffr: " << failure->message << '\n';
  return failure ? 1 : 0;
}

}  // namespace
}  // namespace freeflow::router

int main(int argc, char** argv) {
  try {
    return freeflow::router::Main(argc, argv);
  } catch (const std::exception& error) {  // from a library
    std::cerr << "ffr: " << error.what() << '\n';
    return 1;
  }
}
