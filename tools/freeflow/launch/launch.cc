#include "tools/freeflow/launch/launch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <fstream>
#include <iostream>
#include <map>
#include <random>

#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/installation.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/launch/member.h"
#include "tools/freeflow/runtime/run.h"
#include "tools/freeflow/runtime/supervisor.h"

namespace freeflow::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxPrefixLength = 58;
constexpr int kTimeToEndMs = 10'000;

// Letters only: Open MPI 4 compresses a list of names by the numbers in them.
std::string RandomPrefix() {
  std::random_device random;
  std::string prefix = "job-";
  for (int i = 0; i < 6; ++i) prefix += static_cast<char>('a' + random() % 26);
  return prefix;
}

// MPI's launchers cut a name at a dot, and refuse an underscore.
Result<> CheckPrefix(const std::string& prefix) {
  const auto fits = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-'; };
  if (!prefix.empty() && prefix.size() <= kMaxPrefixLength && prefix[0] != '-' &&
      std::ranges::all_of(prefix, fits))
    return {};
  return Failure{
      fmt::format("--name is the start of host names; give up to {} letters, digits and dashes",
                  kMaxPrefixLength)};
}

bool StartsItsOwnRanks(const fs::path& program) {
  const std::string name = program.stem();  // as in mpirun.mpich
  return name == "mpirun" || name == "mpiexec" || name == "oshrun";
}

class Job {
 public:
  Job(LaunchOptions options, fs::path folder)
      : options_(std::move(options)), folder_(std::move(folder)) {}
  ~Job() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  Result<int> Run();

 private:
  std::string NameOf(int rank) const { return fmt::format("{}-{}", *options_.name, rank); }
  Result<> TellMpi() const;
  void TellRank(int rank) const;
  [[noreturn]] void BecomeContainer(int rank, const sigset_t& mask, pid_t launcher) const;
  void Signal(int signal) const;
  void Reap();
  void Await(int signals, int listener);

  LaunchOptions options_;
  fs::path folder_;
  std::map<pid_t, int> ranks_;  // of the supervisors that run
  std::optional<int> status_;   // once the job is ending
};

// The user's own values stay.
Result<> Job::TellMpi() const {
  const std::string hosts = folder_ / "hosts";
  const std::string shell = folder_ / kRemoteShellName;
  for (const auto& [file, slots] : {std::pair(hosts, " slots=1"), {hosts + ".hydra", ":1"}}) {
    std::ofstream out(file);
    for (int rank = 0; rank < options_.count; ++rank) out << NameOf(rank) << slots << '\n';
    if (!out.flush()) return os::SystemFailure("cannot write " + file);
  }
  if (symlink((Installation::OfThisProgram().programs / "freeflow").c_str(), shell.c_str()) != 0)
    return os::SystemFailure("cannot make " + shell);
  const std::map<const char*, std::string> variables = {
      {"OMPI_MCA_orte_default_hostfile", hosts},
      {"OMPI_MCA_plm_rsh_agent", shell},
      {"PRTE_MCA_prte_default_hostfile", hosts},
      {"PRTE_MCA_plm_ssh_agent", shell},
      // Each container sees all the cores, and would bind its rank to the first.
      {"OMPI_MCA_hwloc_base_binding_policy", "none"},
      {"PRTE_MCA_hwloc_default_binding_policy", "none"},
      {"HYDRA_HOST_FILE", hosts + ".hydra"},
      {"HYDRA_LAUNCHER", "rsh"},
      {"HYDRA_LAUNCHER_EXEC", shell}};
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), 0);
  return {};
}

// PyTorch reads the first four, and torchrun the rest.
void Job::TellRank(int rank) const {
  const std::string count = std::to_string(options_.count);
  const std::map<const char*, std::string> variables = {{"RANK", std::to_string(rank)},
                                                        {"WORLD_SIZE", count},
                                                        {"LOCAL_RANK", "0"},
                                                        {"MASTER_ADDR", NameOf(0)},
                                                        {"PET_NODE_RANK", std::to_string(rank)},
                                                        {"PET_NNODES", count},
                                                        {"PET_MASTER_ADDR", NameOf(0)}};
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), 1);
  setenv("MASTER_PORT", "29500", 0);
}

void Job::BecomeContainer(int rank, const sigset_t& mask, pid_t launcher) const {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != launcher) _exit(kRunFailed);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  if (rank != 0) dup2(os::UniqueFd(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
  if (!options_.once) TellRank(rank);
  RunOptions run{
      .tenant = options_.tenant, .name = NameOf(rank), .ips = {"auto"}, .ends_descendants = true};
  run.command = {Installation::OfThisProgram().programs / "freeflow", kMemberCommand, NameOf(rank)};
  if (rank == 0 || !options_.once)
    run.command.insert(run.command.end(), options_.command.begin(), options_.command.end());
  const Result<int> status = cli::Run(std::move(run));
  if (!status) std::cerr << fmt::format("freeflow: {}: {}\n", NameOf(rank), status.error().message);
  _exit(status.value_or(kRunFailed));
}

void Job::Signal(int signal) const {
  for (const auto& [supervisor, rank] : ranks_) kill(supervisor, signal);
}

void Job::Reap() {
  int wait_status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    const int status = StatusOf(wait_status);
    if (ranks_.erase(ended) == 0 || status_ || (status == 0 && !options_.once)) continue;
    status_ = status;
    Signal(SIGTERM);
  }
}

// No command starts until all containers are there, so each can resolve the others' names at once.
void Job::Await(int signals, int listener) {
  std::vector<os::UniqueFd> waiting;
  while (!ranks_.empty()) {
    std::array<pollfd, 2> watched = {{{signals, POLLIN, 0}, {listener, POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), status_ ? kTimeToEndMs : -1) == 0) Signal(SIGKILL);
    if (os::UniqueFd member(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)); member)
      waiting.push_back(std::move(member));
    if (std::ssize(waiting) == options_.count) {
      for (const os::UniqueFd& member : std::exchange(waiting, {})) WriteAll(member.get(), "!");
    }
    // The terminal signals the containers itself.
    for (signalfd_siginfo signal{}; read(signals, &signal, sizeof signal) == sizeof signal;) {
      if (signal.ssi_signo != SIGCHLD && signal.ssi_code != SI_KERNEL)
        Signal(static_cast<int>(signal.ssi_signo));
    }
    Reap();
  }
}

Result<int> Job::Run() {
  setenv(kJobVariable, folder_.c_str(), 1);
  if (options_.once) RETURN_IF_ERROR(TellMpi());
  const Result<os::UniqueFd> listener = os::Listen(folder_ / kBarrierName, 0600);
  if (!listener) return listener.error();
  sigset_t before;
  const os::UniqueFd signals = BlockSupervisedSignals(before);
  if (!signals) return os::SystemFailure("cannot watch for signals");
  const pid_t launcher = getpid();
  for (int rank = 0; rank < options_.count; ++rank) {
    const pid_t supervisor = fork();
    if (supervisor < 0) return os::SystemFailure("cannot start " + NameOf(rank));
    if (supervisor == 0) BecomeContainer(rank, before, launcher);
    ranks_[supervisor] = rank;
  }
  Await(signals.get(), listener->get());
  return status_.value_or(0);
}

}  // namespace

Result<int> Launch(LaunchOptions options) {
  options.name = options.name.value_or(RandomPrefix());
  options.once = options.once || StartsItsOwnRanks(options.command.at(0));
  RETURN_IF_ERROR(CheckPrefix(*options.name));
  std::signal(SIGCHLD, SIG_DFL);
  RETURN_IF_ERROR(EnsureDaemons(admin::HostFolder::FromEnvironment()));
  // Not in TMPDIR: MPI's launchers split a path at its spaces.
  std::string folder = "/tmp/freeflow-job-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return os::SystemFailure("cannot make a folder in /tmp");
  return Job(std::move(options), folder).Run();
}

}  // namespace freeflow::cli
