#include "tools/freeflow/migration/source.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <fstream>

#include "core/abi/control.h"
#include "ffo/base/names/node_address.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/migration/criu.h"
#include "tools/freeflow/migration/exit_side.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;
using SteadyClock = std::chrono::steady_clock;

constexpr int kAdopterTimeoutMs = 60'000;
constexpr std::chrono::minutes kTimeToDetach{5};

bool IsOnThisMachine(const admin::HostFolder& folder, NodeId node) {
  Result<admin::Client> router = admin::Client::Connect(folder);
  const auto status = router ? router->Call(admin::Status{}) : router.error();
  return status && status->fields.value("address", json()) == ffo::FormatNode(node);
}

// In one step, since a program may be looking.
Result<> Redirect(const std::filesystem::path& home, const std::filesystem::path& to) {
  const std::string other = home.string() + ".link";
  std::error_code ignored;
  std::filesystem::create_symlink(to, other, ignored);
  if (renameat2(AT_FDCWD, other.c_str(), AT_FDCWD, home.c_str(), RENAME_EXCHANGE) != 0 &&
      rename(other.c_str(), home.c_str()) != 0)
    return os::SystemFailure("cannot make a link at " + home.string());
  std::filesystem::remove_all(other, ignored);
  return {};
}

// Returns how long the target took to have the connections flow.
int64_t GuideToNeighbour(ExitSide& exit, Enrolment& target) {
  std::optional<int64_t> relinked_ns;
  while (!exit.verdict || (*exit.verdict && !relinked_ns)) {
    exit.Wait(target.descriptors()[0]);
    while (const std::optional<admin::MigrationProgress> progress = target.TakeProgress()) {
      if (progress->event == migration::Stage::kReady) {
        exit.LearnVerdict(target.Arrive(exit.id(), exit.to()));
      } else if (progress->event != migration::Stage::kPreparing) {
        relinked_ns = progress->took_ns;
        if (progress->event != migration::Stage::kMigrated) exit.Cancel(progress->why);
      }
    }
  }
  return relinked_ns.value_or(0);
}

Result<json> MigrateOnThisMachine(ExitSide& exit, Residence& residence,
                                  std::unique_ptr<Enrolment>& target) {
  if (geteuid() != 0)
    return Failure{"its network needs root in order to migrate; run the hosts as root"};
  target->InheritConfinement(*residence.enrolment);
  RETURN_IF_ERROR(target->Expect(exit.id(), /*travels=*/false));
  const std::filesystem::path next = residence.home / abi::kNextSocketName;
  unlink(next.c_str());
  if (symlink((target->folder() / abi::kSocketName).c_str(), next.c_str()) != 0)
    return os::SystemFailure("cannot make a link in " + residence.home.string());
  exit.StartSource(/*travels=*/false);
  const int64_t relinked_ns = GuideToNeighbour(exit, *target);
  exit.Close();
  unlink(next.c_str());
  if (!*exit.verdict) return Failure{exit.why};

  json result = {{"freeflow_ns", exit.stopped_ns + relinked_ns},
                 {"relinked_ns", relinked_ns},
                 {"criu_ns", nullptr}};
  residence.own_host.Follow(*target);
  Result<> settled = Redirect(residence.home, target->folder());
  if (settled) settled = target->TakeNetworkFrom(*residence.enrolment);
  if (!settled) result["warning"] = settled.error().message;
  return result;
}

Result<json> AwaitNote(Tunnel& tunnel, int timeout_ms) {
  const std::optional<Tunnel::Packet> packet = tunnel.Receive(timeout_ms);
  if (!packet)
    return Failure{
        "the target does not answer; it needs `freeflow up --accept-processes`, and its router's "
        "log may say more"};
  json note = packet->note();
  if (note.contains("error")) return Failure{"on the target, " + note.value("error", "")};
  return note;
}

Result<Tunnel> CallAdopter(const ExitSide& exit, const Residence& residence,
                           uint64_t memory_bytes) {
  const Result<std::vector<std::string>> streams = NameStreams();
  if (!streams) return streams.error();
  Result<admin::Client> router = ConnectToRouter(residence.enrolment->host());
  const auto opened = router ? router->Call(admin::OpenTunnel{Raw(exit.to())}) : router.error();
  if (!opened) return opened.error();
  Tunnel tunnel(router->Release());
  const std::string record = residence.enrolment->record().SerializeAsString();
  tunnel.Send({{"version", Tunnel::kVersion},
               {"record", std::vector<uint8_t>(record.begin(), record.end())},
               {"home", residence.home.string()},
               {"move", exit.id()},
               {"to", Raw(exit.to())},
               {"memory_bytes", memory_bytes},
               {"streams", *streams}});
  if (const Result<json> answer = AwaitNote(tunnel, kAdopterTimeoutMs); !answer)
    return answer.error();
  return tunnel;
}

// Returns their size.
uint64_t SendImages(const Images& images, Tunnel& tunnel) {
  uint64_t total = 0;
  std::string bytes(Tunnel::kMaxBytes, '\0');
  for (const auto& entry : std::filesystem::directory_iterator(images.folder())) {
    if (entry.path().extension() != ".img") continue;
    tunnel.Send({{"file", entry.path().filename().string()}, {"bytes", entry.file_size()}});
    std::ifstream file(entry.path(), std::ios::binary);
    while (tunnel.is_open() && !tunnel.HasPacket() &&
           file.read(bytes.data(), std::ssize(bytes)).gcount() > 0) {
      tunnel.Send(Tunnel::Kind::kFile, std::string_view(bytes).substr(0, file.gcount()));
      total += file.gcount();
    }
  }
  return total;
}

// From the programs' detaching to the target's last word.
Result<json> Ship(ExitSide& exit, Images& images, Tunnel& tunnel, pid_t command) {
  const auto deadline = SteadyClock::now() + kTimeToDetach;
  while (!exit.has_detached && !exit.verdict && SteadyClock::now() < deadline) exit.Wait();
  if (exit.verdict || !exit.has_detached) return Failure{"a program does not let go of its device"};
  const auto frozen_at = SteadyClock::now();
  exit.ReportStep("CRIU is freezing its processes.");
  RETURN_IF_ERROR(images.Dump(command));
  exit.ReportStep("Their image is on its way.");
  const uint64_t image_bytes = SendImages(images, tunnel);
  exit.ReportStep(fmt::format("CRIU is starting them again, from {:.1f} MiB.",
                              static_cast<double>(image_bytes) / (1 << 20)));
  tunnel.Send({{"restore", true}});

  json result = {{"image_bytes", image_bytes}};
  for (const char* step : {"criu_ns", "relinked_ns"}) {
    while (exit.verdict != false && tunnel.is_open() && !tunnel.HasPacket())
      exit.Wait(tunnel.descriptor());
    const Result<json> note = AwaitNote(tunnel, 0);
    if (!note) return note.error();
    result[step] = note->value(step, (SteadyClock::now() - frozen_at).count());
  }
  exit.LearnVerdict(true);
  return result;
}

Result<json> MigrateByCriu(ExitSide& exit, Residence& residence, pid_t command,
                           std::optional<Tunnel>& far) {
  RETURN_IF_ERROR(CheckCriu());
  const uint64_t memory_bytes = ResidentBytes(command);
  const Result<std::unique_ptr<Images>> images = Images::Create(memory_bytes);
  if (!images) return images.error();
  Result<Tunnel> tunnel = CallAdopter(exit, residence, memory_bytes);
  if (!tunnel) return tunnel.error();

  exit.StartSource(/*travels=*/true);
  Result<json> shipped = Ship(exit, **images, *tunnel, command);
  if (!shipped) exit.Cancel(shipped.error().message);
  while (!exit.verdict) exit.Wait();
  if (*exit.verdict) residence.enrolment->port().Remove();
  (*images)->EndDump(*exit.verdict);
  exit.Close();
  if (!*exit.verdict) return Failure{exit.why};

  // The dump has killed it already, unless CRIU itself was killed.
  kill(command, SIGKILL);
  AwaitStatus(command);
  far = std::move(*tunnel);
  if (!shipped)
    return json{
        {"freeflow_ns", nullptr}, {"criu_ns", nullptr}, {"warning", shipped.error().message}};
  json& result = *shipped;
  result["freeflow_ns"] = exit.stopped_ns + result.value("relinked_ns", int64_t{0}) -
                          result.value("criu_ns", int64_t{0});
  return result;
}

}  // namespace

std::optional<Tunnel> MigrateAway(Residence& residence, pid_t command,
                                  const admin::Migrate& order) {
  Enrolment& source = *residence.enrolment;
  ExitSide exit(source, order);
  const admin::HostFolder folder = admin::HostFolder::At(order.folder);
  std::unique_ptr<Enrolment> neighbour;
  if (!residence.was_restored && !order.criu && IsOnThisMachine(folder, exit.to()))
    neighbour =
        std::make_unique<Enrolment>(folder, source.record(), RandomHex(admin::kContainerIdLength));

  std::optional<Tunnel> far;
  const Result<> opened =
      source.record().own_network()
          ? exit.Open()
          : Failure{"it uses its host's address, which cannot migrate; start it with --ip"};
  const Result<json> result = !opened     ? opened.error()
                              : neighbour ? MigrateOnThisMachine(exit, residence, neighbour)
                                          : MigrateByCriu(exit, residence, command, far);
  exit.Close();
  if (!result) neighbour.reset();
  exit.ReportResult(result ? *result : json{{"error", result.error().message}});
  if (result) residence.enrolment = std::move(neighbour);
  return far;
}

}  // namespace freeflow::cli
