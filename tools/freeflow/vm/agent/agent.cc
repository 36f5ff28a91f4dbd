#include "tools/freeflow/vm/agent/agent.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <iostream>

#include "ffo/base/os/limits.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/wait.h"
#include "tools/freeflow/vm/agent/client.h"
#include "tools/freeflow/vm/agent/greeting.h"
#include "tools/freeflow/vm/agent/guest_setup.h"
#include "tools/freeflow/vm/agent/keeper.h"
#include "tools/freeflow/vm/link/port.h"

namespace freeflow::vm {
namespace {

constexpr size_t kMaxClients = 4 * abi::Limits{}.contexts;

class Agent {
 public:
  Agent(EventLoop& loop, os::UniqueFd port, os::UniqueFd keeper)
      : loop_(loop),
        pinner_(loop),
        host_(loop, std::move(port), std::bind_front(&Agent::OnFrame, this),
              [this] { failure_ = {"the host has closed the port"}; }),
        keeper_(loop.Add(std::move(keeper), [this] { OnKeeperGone(); })) {}

  Failure Run() {
    if (const Result<> checked = pinner_.Check(); !checked) return checked.error();
    awaited_ = Greet(host_);
    RunUntil(loop_, [this] { return failure_.has_value(); });
    return *failure_;
  }

 private:
  void OnFrame(std::string_view bytes) {
    if (const Result<> handled = Handle(ParseFrame(bytes)); !handled) failure_ = handled.error();
  }

  Result<> Handle(const frames::FromHost& frame) {
    if (awaited_) return IsWelcome(frame, *awaited_) ? OnWelcome(frame.welcome()) : Result<>();
    if (frame.has_entry()) return ChangeTree(frame.entry());
    if (frame.has_tree_is_whole()) return Listen();
    if (frame.has_ended()) clients_.erase(frame.ended());
    if (frame.has_reset()) {
      std::cerr << "freeflow: the host has failed all devices, since " + frame.reset() + '\n';
      clients_.clear();
      StartAfresh();
    }
    const auto client =
        clients_.find(frame.has_reply() ? frame.reply().context() : frame.events().context());
    if (client == clients_.end()) return {};
    frame.has_reply() ? client->second->OnReply(frame.reply().packet())
                      : client->second->OnEvents(ChannelHandle{frame.events().channel()},
                                                 frame.events().records());
    return {};
  }

  void StartAfresh() {
    listener_.reset();
    awaited_ = Greet(host_);
  }

  void OnKeeperGone() {
    keeper_.reset();
    for (const auto& [id, client] : std::map(clients_)) client->HangUp();
    StartAfresh();
  }

  Result<> OnWelcome(const frames::Welcome& welcome) {
    awaited_.reset();
    if (!keeper_) return Failure{"the agent's second process has ended; start the agent again"};
    if (!welcome.error().empty()) return Failure{welcome.error()};
    RETURN_IF_ERROR(SetUpInterface(welcome));
    return ClearTree();
  }

  Result<> Listen() {
    Result<os::UniqueFd> socket =
        os::Listen(std::filesystem::path(kGuestFolder) / abi::kSocketName, 0666);
    if (!socket) return socket.error();
    listener_ = loop_.Add(std::move(*socket), [this] { Accept(); });
    if (!listener_) return os::SystemFailure("cannot watch a socket");
    sd_notify(0, "READY=1");
    return {};
  }

  void Accept() {
    os::UniqueFd connection = loop_.Accept(listener_->fd());
    if (!connection) return;
    if (clients_.size() == kMaxClients) return pinner_.janitor().Discard(std::move(connection));
    const uint64_t id = ++last_id_;
    auto client = std::make_shared<Client>(
        Client::Setting{loop_, host_, pinner_, id, [this, id] { clients_.erase(id); }},
        std::move(connection));
    if (client->works()) clients_[id] = std::move(client);
  }

  EventLoop& loop_;
  Pinner pinner_;
  Wire host_;
  std::unique_ptr<EventLoop::Watch> keeper_;
  std::unique_ptr<EventLoop::Watch> listener_;
  std::map<uint64_t, std::shared_ptr<Client>> clients_;
  uint64_t last_id_ = 0;
  std::optional<uint64_t> awaited_;  // the nonce of a greeting
  std::optional<Failure> failure_;
};

// The keeper of an agent that has just ended may still have it.
Result<os::UniqueFd> OpenPort() {
  const std::optional<std::filesystem::path> path = FindPort();
  if (!path)
    return Failure{
        "no virtio-serial port leads to FreeFlow; start this machine with `freeflow vm`, and run "
        "`modprobe virtio_console`"};
  os::UniqueFd port;
  cli::WaitUntil(std::chrono::seconds(3), [&] {
    port = os::UniqueFd(open(path->c_str(), O_RDWR | O_CLOEXEC));
    return port || errno != EBUSY;
  });
  if (port) return port;
  if (errno == EBUSY) return Failure{"another agent is running already"};
  return Failure{os::SystemFailure("cannot open " + path->string()).message +
                 "; run the agent as root"};
}

}  // namespace

Result<int> RunAgent() {
  Result<os::UniqueFd> port = OpenPort();
  if (!port) return port.error();
  umask(022);
  os::RaiseLimit(RLIMIT_NOFILE);
  Result<os::UniqueFd> keeper = StartKeeper(port->get());
  if (!keeper) return keeper.error();
  const Result<std::unique_ptr<EventLoop>> loop = EventLoop::Create();
  if (!loop) return loop.error();
  Agent agent(**loop, std::move(*port), std::move(*keeper));
  const Failure failure = agent.Run();
  std::cerr << "freeflow: " + failure.message + '\n';
  // No destructor may run, since it would unpin what the router still has.
  _exit(1);
}

}  // namespace freeflow::vm
