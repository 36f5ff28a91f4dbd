#include "tools/freeflow/migration/far_streams.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "tools/freeflow/host/process.h"

namespace freeflow::cli {
namespace {

// Empty at its end.
std::string ReadSome(int fd, size_t most) {
  std::string bytes(most, '\0');
  bytes.resize(std::max<ssize_t>(TEMP_FAILURE_RETRY(read(fd, bytes.data(), most)), 0));
  return bytes;
}

// A pipe that has room takes a whole packet of input.
void PassInput(Tunnel& tunnel, std::deque<std::string>& input, os::UniqueFd& pipe) {
  if (input.front().empty() || !WriteAll(pipe.get(), input.front())) pipe.Close();
  input.pop_front();
  tunnel.Acknowledge();
}

}  // namespace

Result<int> FollowCommand(Tunnel& tunnel, int signals) {
  for (bool has_input = true;;) {
    while (const std::optional<Tunnel::Packet> packet = tunnel.Receive(0)) {
      if (const nlohmann::json note = packet->note(); note.contains("status"))
        return note.value("status", 0);
      if (packet->kind == Tunnel::Kind::kNote) continue;
      WriteAll(packet->kind == Tunnel::Kind::kErrors ? STDERR_FILENO : STDOUT_FILENO,
               packet->bytes);
      tunnel.Acknowledge();
    }
    if (!tunnel.is_open())
      return Failure{
          "lost touch with the container, which may still run on its new host; see `freeflow "
          "status`"};
    std::array<pollfd, 3> watched = {
        {{tunnel.descriptor(), POLLIN, 0},
         {signals, POLLIN, 0},
         {has_input && tunnel.has_room() ? STDIN_FILENO : -1, POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    signalfd_siginfo signal{};
    if (read(signals, &signal, sizeof signal) == sizeof signal && signal.ssi_signo != SIGCHLD)
      tunnel.Send({{"signal", signal.ssi_signo}});
    if (watched[2].revents == 0) continue;
    const std::string bytes = ReadSome(STDIN_FILENO, PIPE_BUF);
    tunnel.Send(Tunnel::Kind::kInput, bytes);
    has_input = !bytes.empty();
  }
}

void RelayCommand(Tunnel& tunnel, pid_t supervisor, std::array<os::UniqueFd, 3> streams,
                  const std::filesystem::path& log) {
  os::UniqueFd log_file;
  // The supervisor has both open too, and all else in its namespace ends with it.
  for (std::deque<std::string> input; streams[1] || streams[2];) {
    while (std::optional<Tunnel::Packet> packet = tunnel.Receive(0)) {
      if (packet->kind == Tunnel::Kind::kInput) input.push_back(std::move(packet->bytes));
      if (const int signal = packet->note().value("signal", 0)) kill(supervisor, signal);
    }
    while (!input.empty() && !streams[0]) PassInput(tunnel, input, streams[0]);
    const bool reads = tunnel.has_room() || !tunnel.is_open();
    std::array<pollfd, 4> watched = {{{input.empty() ? -1 : streams[0].get(), POLLOUT, 0},
                                      {reads ? streams[1].get() : -1, POLLIN, 0},
                                      {reads ? streams[2].get() : -1, POLLIN, 0},
                                      {tunnel.descriptor(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    if (watched[0].revents != 0) PassInput(tunnel, input, streams[0]);
    for (const size_t i : {1, 2}) {
      if (watched.at(i).revents == 0) continue;
      const std::string bytes = ReadSome(streams.at(i).get(), Tunnel::kMaxBytes);
      if (bytes.empty()) {
        streams.at(i).Close();
      } else if (tunnel.is_open()) {
        tunnel.Send(i == 1 ? Tunnel::Kind::kOutput : Tunnel::Kind::kErrors, bytes);
      } else {
        if (!log_file)
          log_file = os::UniqueFd(
              open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
        WriteAll(log_file.get(), bytes);
      }
    }
  }
  tunnel.Send({{"status", AwaitStatus(supervisor)}});
  tunnel.Finish();
}

}  // namespace freeflow::cli
