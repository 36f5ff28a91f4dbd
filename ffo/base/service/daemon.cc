#include "ffo/base/service/daemon.h"

#include <fcntl.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/syslog_sink.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <fstream>
#include <iostream>

#include "ffo/base/host/settings_flags.h"
#include "ffo/base/os/limits.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::admin {
namespace {

constexpr size_t kLogBytes = size_t{4} << 20;

Result<> Serve(Daemon& daemon, const std::function<Result<>(Daemon&)>& serve) {
  const DaemonFiles& files = daemon.files;
  umask(022);
  std::signal(SIGPIPE, SIG_IGN);
  RETURN_IF_ERROR(CompleteSettings(daemon.settings));
  RETURN_IF_ERROR(daemon.folder.Prepare());
  daemon.lock =
      os::UniqueFd(open(files.lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!daemon.lock) return os::SystemFailure("cannot open " + files.lock.string());
  if (!daemon.takes_over && flock(daemon.lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return Failure{
        fmt::format("the {} runs in {} already; stop it with `freeflow down`, or set FREEFLOW_DIR",
                    files.role, daemon.folder.path().string())};
  }
  if (daemon.is_service && daemon.background) {
    // One that has taken over has no stream to the journal.
    spdlog::set_default_logger(
        spdlog::syslog_logger_mt(files.program, files.program, LOG_PID, LOG_DAEMON));
  } else if (daemon.background) {
    spdlog::set_default_logger(spdlog::rotating_logger_mt(files.program, files.log, kLogBytes, 1));
  }
  spdlog::flush_on(spdlog::level::info);
  os::RaiseLimit(RLIMIT_NOFILE);
  os::RaiseLimit(RLIMIT_MEMLOCK);
  // The router maps all registered memory, so the kernel takes it for the largest process. This
  // needs CAP_SYS_RESOURCE; without it, `freeflow run` puts its containers first.
  std::ofstream("/proc/self/oom_score_adj") << kOomScoreOfDaemons;
  return serve(daemon);
}

}  // namespace

void Daemon::SayReady() const {
  if (is_service || settings.on_kubernetes()) sd_notifyf(0, "READY=1\nMAINPID=%d", getpid());
  if (!background) return;
  const os::UniqueFd null(open("/dev/null", O_WRONLY | O_CLOEXEC));
  const os::UniqueFd log(open(files.log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const int quiet = null.get() >= 0 ? null.get() : log.get();
  if (quiet < 0) return;
  dup2(quiet, STDOUT_FILENO);
  dup2(log.get() >= 0 ? log.get() : quiet, STDERR_FILENO);
}

int RunDaemon(std::span<char*> arguments, DaemonFiles (HostFolder::*files)() const,
              const std::function<Result<>(Daemon&)>& serve) {
  Daemon daemon;
  daemon.files = (daemon.folder.*files)();
  Result<> served;
  try {
    CLI::App app("The FreeFlow " + daemon.files.role + ". FREEFLOW_DIR names its folder.",
                 daemon.files.program);
    AddSettingsFlags(app, daemon.settings);
    std::string mode = "adaptive";
    app.add_option("--mode", mode, "How the router waits for work")
        ->check(CLI::IsMember(std::vector<std::string>(kModeNames.begin(), kModeNames.end())));
    app.add_flag("!--no-realtime", daemon.allow_realtime, "Never let the router use SCHED_FIFO");
    app.add_flag("--background", daemon.background,
                 "Log to a file, and close stdout and stderr once ready");
    app.add_flag("--service", daemon.is_service, "Tell systemd when it is ready");
    if (files == &HostFolder::router) {
      app.add_flag("--take-over", daemon.takes_over,
                   "Replace the running router, as `freeflow restart` does");
      app.add_flag("--force", daemon.leaves_behind,
                   "Take over without the containers that cannot come");
    }
    CLI11_PARSE(app, static_cast<int>(arguments.size()), arguments.data());
    daemon.mode = *ParseMode(mode);
    served = Serve(daemon, serve);
  } catch (const std::exception& error) {  // from a library
    served = Failure{error.what()};
  }
  if (served) return 0;
  std::cerr << daemon.files.program << ": " << served.error().message << '\n';
  return 1;
}

sigset_t BlockStopSignals() {
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  return stops;
}

}  // namespace freeflow::admin
