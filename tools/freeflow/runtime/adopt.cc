#include "tools/freeflow/runtime/adopt.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <climits>
#include <fstream>
#include <iostream>

#include "ffo/base/names/names.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/client/records.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/migration/criu.h"
#include "tools/freeflow/migration/far_streams.h"
#include "tools/freeflow/runtime/run.h"
#include "tools/freeflow/runtime/supervisor.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

// The source may be dumping much memory.
constexpr int kImageTimeoutMs = 30 * 60'000;
constexpr std::chrono::minutes kTimeToReturn{5};

records::Container RecordIn(const json& offer) {
  const std::vector<uint8_t> bytes = offer.value("record", std::vector<uint8_t>());
  return ffo::Decoded<records::Container>(std::string(bytes.begin(), bytes.end()));
}

Result<> CheckMemory(uint64_t needed_bytes) {
  std::ifstream table("/proc/meminfo");
  uint64_t free_kib = UINT64_MAX >> 10;
  for (std::string word; table >> word;) {
    if (word == "MemAvailable:") table >> free_kib;
  }
  if (free_kib << 10 >= needed_bytes) return {};
  return Failure{fmt::format("{} MiB of memory are free, and the container needs {} MiB",
                             free_kib >> 10, needed_bytes >> 20)};
}

// The programs look for their folder where the first host had it.
Result<> InjectMounts(const std::filesystem::path& home, const std::filesystem::path& folder) {
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0 ||
      mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0)
    return os::SystemFailure("cannot make a mount namespace");
  if (home == folder) return {};
  std::error_code ignored;  // the mount reports it
  std::filesystem::create_directories(home.parent_path(), ignored);
  if (mount("freeflow", home.parent_path().c_str(), "tmpfs", 0, "mode=711,size=64k") != 0 ||
      symlink(folder.c_str(), home.c_str()) != 0)
    return os::SystemFailure("cannot make a link at " + home.string());
  return {};
}

Result<> ReceiveImages(Tunnel& tunnel, const Images& images) {
  os::UniqueFd file;
  uint64_t missing_bytes = 0;
  while (const std::optional<Tunnel::Packet> packet = tunnel.Receive(kImageTimeoutMs)) {
    if (packet->kind == Tunnel::Kind::kFile) {
      tunnel.Acknowledge();
      if (!WriteAll(file.get(), packet->bytes))
        return os::SystemFailure("cannot write in " + images.folder().string());
      missing_bytes -= packet->bytes.size();
      continue;
    }
    if (missing_bytes != 0) break;
    const json note = packet->note();
    if (note.contains("restore")) return {};
    const std::filesystem::path name = std::filesystem::path(note.value("file", "")).filename();
    missing_bytes = note.value("bytes", uint64_t{0});
    file = os::UniqueFd(
        open((images.folder() / name).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) return os::SystemFailure("cannot write in " + images.folder().string());
  }
  return Failure{"the image did not arrive whole"};
}

// Returns how long the router took to have the connections flow.
Result<int64_t> AwaitReturn(Enrolment& enrolment, const json& offer, pid_t command) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeToReturn;
  for (bool migrated = false;;) {
    const std::optional<admin::MigrationProgress> progress = enrolment.TakeProgress();
    if (!progress) {
      siginfo_t ended{};
      waitid(P_PID, command, &ended, WEXITED | WNOHANG | WNOWAIT);
      if (!migrated && (ended.si_pid != 0 || std::chrono::steady_clock::now() > deadline))
        return Failure{"the programs did not take up their devices again"};
      pollfd waiting{enrolment.descriptors()[0], POLLIN, 0};
      poll(&waiting, 1, 100);
    } else if (progress->event == migration::Stage::kReady) {
      migrated = enrolment.Arrive(offer.value("move", uint64_t{0}),
                                  NodeId{offer.value("to", uint64_t{0})});
      if (!migrated) return Failure{"the source has aborted the migration"};
    } else if (progress->event != migration::Stage::kPreparing) {
      if (!migrated) return Failure{progress->why};
      return progress->took_ns;
    }
  }
}

// Returns the command's process.
Result<pid_t> Land(Tunnel& tunnel, const json& offer, Residence& residence) {
  const uint64_t memory_bytes = offer.value("memory_bytes", uint64_t{0});
  Enrolment& enrolment = *residence.enrolment;
  RETURN_IF_ERROR(CheckMemory(memory_bytes));
  RETURN_IF_ERROR(InjectMounts(residence.home, enrolment.folder()));
  RETURN_IF_ERROR(enrolment.Expect(offer.value("move", uint64_t{0}), /*travels=*/true));
  RETURN_IF_ERROR(enrolment.EnterNetwork());
  residence.own_host.Enter(enrolment, residence.home);
  const Result<std::unique_ptr<Images>> images = Images::Create(memory_bytes);
  if (!images) return images.error();
  tunnel.Send({{"expecting", true}});

  RETURN_IF_ERROR(ReceiveImages(tunnel, **images));
  Result<pid_t> command = (*images)->Restore(offer.value("streams", std::vector<std::string>()));
  if (!command) return command;
  tunnel.Send({{"restored", true}});
  const Result<int64_t> relinked_ns = AwaitReturn(enrolment, offer, *command);
  if (!relinked_ns) return relinked_ns.error();
  if (const Result<> opened = enrolment.port().Open(); !opened)
    std::cerr << "freeflow: " << opened.error().message << '\n';
  tunnel.Send({{"relinked_ns", *relinked_ns}});
  return command;
}

// If this process ends, so does all that CRIU has started. `landed` gets one NUL, or why not.
int BeSupervisor(Tunnel tunnel, const json& offer, os::UniqueFd landed) {
  setsid();
  sigset_t before;
  const os::UniqueFd signals = BlockSupervisedSignals(before);
  const std::filesystem::path home = offer.value("home", "");
  Residence residence{std::make_unique<Enrolment>(admin::HostFolder::FromEnvironment(),
                                                  RecordIn(offer), home.filename()),
                      home, true};
  const Result<pid_t> command = Land(tunnel, offer, residence);
  if (!command) {
    WriteAll(landed.get(), command.error().message);
    return kRunFailed;
  }
  tunnel = Tunnel({});
  WriteAll(landed.get(), std::string(1, '\0'));
  const Result<int> status = Supervise(*command, signals.get(), residence);
  if (!status) std::cerr << "freeflow: " << status.error().message << '\n';
  return status ? *status : kRunFailed;
}

Result<> CheckOffer(const json& offer) {
  if (offer.value("version", 0) != Tunnel::kVersion)
    return Failure{"FreeFlow is of another version; upgrade both hosts"};
  const std::filesystem::path home = offer.value("home", "");
  const records::Container record = RecordIn(offer);
  if (!home.is_absolute() || home.parent_path().filename() != "containers" ||
      !admin::IsContainerId(record.id()) || record.addresses().empty() ||
      !ffo::CheckName("tenant", record.tenant()) || !ffo::CheckName("container", record.name()))
    return Failure{"the offer of the container is malformed"};
  return CheckCriu();
}

Result<int> Split(Tunnel& tunnel, const json& offer) {
  std::array<os::UniqueFd, 4> near;
  std::array<os::UniqueFd, 4> far;
  for (size_t i = 0; i < near.size(); ++i) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return os::SystemFailure("cannot make a pipe");
    near.at(i) = os::UniqueFd(ends.at(i == 0 ? 1 : 0));
    far.at(i) = os::UniqueFd(ends.at(i == 0 ? 0 : 1));
  }
  const pid_t supervisor = unshare(CLONE_NEWPID) == 0 ? fork() : -1;
  if (supervisor < 0) return os::SystemFailure("cannot make a PID namespace");
  if (supervisor == 0) {
    near = {};
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      dup2(std::exchange(far.at(fd), {}).get(), fd);
    return BeSupervisor(std::move(tunnel), offer, std::move(far[3]));
  }
  far = {};
  std::array<char, PIPE_BUF> why{};
  if (TEMP_FAILURE_RETRY(read(near[3].get(), why.data(), why.size() - 1)) != 1 || why[0] != '\0') {
    // First, so that the source does not thaw the container while a copy runs here.
    AwaitStatus(supervisor);
    return Failure{why[0] != '\0' ? why.data() : "the new supervisor has died"};
  }
  const records::Container record = RecordIn(offer);
  RelayCommand(tunnel, supervisor, {std::move(near[0]), std::move(near[1]), std::move(near[2])},
               admin::HostFolder::FromEnvironment().path() /
                   fmt::format("{}.{}.output", record.tenant(), record.name()));
  return 0;
}

}  // namespace

Result<int> Adopt() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode))
    return Failure{"only a router runs this; see `freeflow migrate --help`"};
  if (fork() != 0) return 0;  // the router waits for that
  std::signal(SIGPIPE, SIG_IGN);
  Tunnel tunnel(os::UniqueFd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  dup2(STDOUT_FILENO, STDIN_FILENO);
  const std::optional<Tunnel::Packet> first = tunnel.Receive(60'000);
  const json offer = first ? first->note() : json::object();
  const Result<> checked = CheckOffer(offer);
  Result<int> status = checked ? Split(tunnel, offer) : checked.error();
  if (status) return status;
  tunnel.Send({{"error", status.error().message}});
  tunnel.Finish();
  return status;
}

}  // namespace freeflow::cli
