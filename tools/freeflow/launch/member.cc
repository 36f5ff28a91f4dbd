#include "tools/freeflow/launch/member.h"

#include <fmt/format.h>
#include <poll.h>

#include <csignal>

#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/runtime/run.h"

namespace freeflow::cli {
namespace {

// The kernel's limit on one argument, which the shell gets it as.
constexpr size_t kMaxCommandBytes = size_t{128} * 1024;

// A request is a command with its three streams, and the answer is its status.
[[noreturn]] void ServeCommand(int connection) {
  std::signal(SIGCHLD, SIG_DFL);
  std::vector<std::byte> buffer(kMaxCommandBytes);
  const os::Packet request = os::ReceivePacket(connection, buffer);
  const pid_t shell = request.descriptors.size() == 3 && !request.bytes_cut ? fork() : -1;
  if (shell == 0) {
    for (int fd = 0; const os::UniqueFd& stream : request.descriptors) dup2(stream.get(), fd++);
    std::vector<std::string> command = {
        "/bin/sh",
        "-c",
        {reinterpret_cast<const char*>(request.bytes.data()), request.bytes.size()}};
    ExecOrExit(command);
  }
  const auto status = static_cast<std::byte>(shell < 0 ? kRunFailed : AwaitStatus(shell));
  _exit(os::SendPacket(connection, {&status, 1}) ? 0 : 1);
}

[[noreturn]] void ServeRemoteShell(int listener) {
  std::signal(SIGCHLD, SIG_IGN);
  for (pollfd waiting{listener, POLLIN, 0};; poll(&waiting, 1, -1)) {
    const os::UniqueFd connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (connection && fork() == 0) ServeCommand(connection.get());
  }
}

Result<int> BeMember(const std::filesystem::path& folder, const std::string& name,
                     std::vector<std::string> command) {
  const Result<os::UniqueFd> listener =
      command.empty() ? os::Listen(folder / name, 0600) : os::UniqueFd();
  if (!listener) return listener.error();
  {
    const Result<os::UniqueFd> barrier = os::Connect(folder / kBarrierName);
    if (char go = 0; !barrier || read(barrier->get(), &go, 1) != 1)
      return Failure{"`freeflow launch` has ended"};
  }
  if (command.empty()) ServeRemoteShell(listener->get());
  ExecOrExit(command);
}

Result<int> RunRemotely(const std::filesystem::path& folder, const std::string& name,
                        const std::vector<std::string>& words) {
  const Result<os::UniqueFd> member = os::Connect(folder / std::filesystem::path(name).filename());
  if (!member)
    return Failure{name +
                   " is none of the job's other containers; leave out mpirun's list of hosts"};
  const std::string command = fmt::format("{}", fmt::join(words, " "));
  std::array<std::byte, 1> status{};
  if (!os::SendPacket(member->get(), std::as_bytes(std::span(command)),
                      std::array{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}))
    return os::SystemFailure("cannot start a command in " + name);
  if (os::ReceivePacket(member->get(), status).kind != os::Packet::Kind::kData)
    return Failure{name + " has ended"};
  return static_cast<int>(status[0]);
}

}  // namespace

std::optional<Result<int>> RunAsMember(std::span<char*> arguments) {
  const char* folder = std::getenv(kJobVariable);
  if (folder == nullptr || arguments.size() < 3) return std::nullopt;
  if (std::filesystem::path(arguments[0]).filename() == kRemoteShellName)
    return RunRemotely(folder, arguments[1], {arguments.begin() + 2, arguments.end()});
  if (std::string_view(arguments[1]) != kMemberCommand) return std::nullopt;
  return BeMember(folder, arguments[2], {arguments.begin() + 3, arguments.end()});
}

}  // namespace freeflow::cli
