#include "tools/freeflow/vm/machine/machine.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/oom.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <fstream>
#include <iostream>

#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/runtime/supervisor.h"
#include "tools/freeflow/vm/machine/monitor.h"
#include "tools/freeflow/vm/machine/proxy_process.h"
#include "tools/freeflow/vm/machine/qemu_command.h"

namespace freeflow::vm {
namespace {

// QEMU's process is forked before the supervisor enters the tenant's namespaces, so that its own
// sockets and devices stay the host's. `orders` then brings its descriptors and its network.
[[noreturn]] void BecomeQemu(const QemuCommand& command, int orders, const sigset_t& mask) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::array<std::byte, 256> buffer{};
  const os::Packet packet = os::ReceivePacket(orders, buffer);
  if (packet.descriptors.size() != 4) _exit(cli::kRunFailed);
  const auto inherit = [&](size_t i) { return dup(packet.descriptors[i].get()); };
  std::vector<std::string> words =
      command.Complete({inherit(0), inherit(1), inherit(2), inherit(3)},
                       {reinterpret_cast<const char*>(packet.bytes.data()), packet.bytes.size()});
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  cli::ExecOrExit(words);
}

// Seals the file, which QEMU has given its size.
Result<RamLayout> ReadLayout(Monitor& monitor, int ram) {
  const auto pages = [&](const char* region, const char* property) {
    const Result<nlohmann::json> bytes =
        monitor.Call("qom-get", {{"path", region}, {"property", property}});
    return bytes ? bytes->get<uint64_t>() / kPageBytes : 0;
  };
  const RamLayout layout{pages("ram-below-4g[0]", "size"), pages("ram-above-4g[0]", "addr"),
                         pages("ram-above-4g[0]", "size")};
  if (fcntl(ram, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0)
    return os::SystemFailure("cannot seal the guest's RAM");
  if (static_cast<uint64_t>(lseek(ram, 0, SEEK_END)) !=
      (layout.low_pages + layout.high_pages) * kPageBytes)
    return Failure{"cannot find where the guest sees its RAM; use the machine type pc or q35"};
  return layout;
}

class Supervisor {
 public:
  Supervisor(QemuCommand command, pid_t qemu, records::Container requested)
      : command_(std::move(command)),
        qemu_(qemu),
        enrolment_(admin::HostFolder::FromEnvironment(), std::move(requested)) {}

  Result<> Start(int orders);
  // Returns QEMU's status.
  Result<int> Run(int signals);

 private:
  Result<> StartProxy(int ram, os::UniqueFd port);
  Result<> OnEvent(const nlohmann::json& event);
  Result<> Reboot();
  Result<> Order(const std::string& command,
                 const nlohmann::json& arguments = nlohmann::json::object()) {
    RETURN_IF_ERROR(monitor_->Call(command, arguments));
    return {};
  }
  net::Mac mac() const { return cli::MacOf(enrolment_.prefixes().front().address); }

  QemuCommand command_;
  pid_t qemu_;
  cli::Enrolment enrolment_;
  std::optional<Monitor> monitor_;
  std::optional<ProxyProcess> proxy_;
};

Result<> Supervisor::Start(int orders) {
  const Result<os::UniqueFd> tap = enrolment_.BeginMachine();
  if (!tap) return tap.error();
  if (cli::MustGoBeforeRouter(enrolment_))
    std::ofstream(fmt::format("/proc/{}/oom_score_adj", qemu_)) << OOM_SCORE_ADJ_MAX;
  const os::UniqueFd ram(memfd_create("freeflow-guest", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  Result<os::SocketPair> port = os::MakeSocketPair(SOCK_STREAM);
  Result<os::SocketPair> monitor = os::MakeSocketPair(SOCK_STREAM);
  const std::string network =
      fmt::format("mac={:02x},host_mtu={}", fmt::join(mac(), ":"), enrolment_.mtu());
  if (!ram || !port || !monitor ||
      !os::SendPacket(orders, std::as_bytes(std::span(network)),
                      std::array{ram.get(), port->far.get(), monitor->far.get(), tap->get()}))
    return os::SystemFailure("cannot start " + command_.words[0]);
  monitor->far.Close();
  monitor_.emplace(std::move(monitor->near));
  RETURN_IF_ERROR(Order("qmp_capabilities"));
  RETURN_IF_ERROR(Order("migrate-set-capabilities",
                        R"({"capabilities": [{"capability": "events", "state": true}]})"_json));
  RETURN_IF_ERROR(StartProxy(ram.get(), std::move(port->near)));
  return command_.starts_paused ? Result<>() : Order("cont");
}

Result<> Supervisor::StartProxy(int ram, os::UniqueFd port) {
  const Result<RamLayout> layout = ReadLayout(*monitor_, ram);
  if (!layout) return layout.error();
  const std::filesystem::path& base = enrolment_.host().path();
  Proxy::Setting setting{enrolment_.folder().lexically_relative(base), ram, *layout};
  setting.welcome.set_mac(fmt::format("{:02x}", fmt::join(mac(), ":")));
  for (const ffo::Prefix& address : enrolment_.prefixes())
    setting.welcome.add_addresses(address.Format());
  Result<ProxyProcess> proxy = ProxyProcess::Start(base, std::move(setting), std::move(port));
  if (!proxy) return proxy.error();
  proxy_ = std::move(*proxy);
  return {};
}

Result<int> Supervisor::Run(int signals) {
  for (;;) {
    while (const std::optional<nlohmann::json> event = monitor_->TakeEvent()) {
      const Result<> handled = OnEvent(*event);
      if (!handled && handled.error().code != ESRCH) return handled.error();
    }
    std::array<pollfd, 4> watched = {{{proxy_->descriptor(), POLLIN, 0},
                                      {signals, POLLIN, 0},
                                      {monitor_->descriptor(), POLLIN, 0},
                                      {enrolment_.descriptors()[0], POLLIN, 0}}};
    poll(watched.data(), watched.size(), enrolment_.RetryIntervalMs());
    if (const std::optional<int> status = cli::AttendToSignals(qemu_, signals)) return *status;
    if (watched[0].revents != 0) return ProxyProcess::HasDied();
    enrolment_.Tend();  // the router orders no migration of a virtual machine
  }
}

Result<> Supervisor::OnEvent(const nlohmann::json& event) {
  const std::string name = event.value("event", "");
  const nlohmann::json data = event.value("data", nlohmann::json::object());
  // The guest has lost both processes of its agent, or has started another kernel.
  if (name == "VSERPORT_CHANGE" && data.value("id", "") == kPortId && !data.value("open", true))
    return proxy_->Release();
  if (name == "MIGRATION" && data.value("status", "") == "setup") {
    std::cerr << "freeflow: QEMU's migration is cancelled, since the NIC cannot go along\n";
    return Order("migrate_cancel");
  }
  if (name != "SHUTDOWN" && (name != "GUEST_PANICKED" || data.value("action", "") != "pause"))
    return {};
  // The machine is paused, so nothing reuses its RAM while the NIC may still write there.
  RETURN_IF_ERROR(proxy_->Release());
  if (command_.reboots && data.value("reason", "").ends_with("reset")) return Reboot();
  return command_.stays_after_shutdown ? Result<>() : Order("quit");
}

Result<> Supervisor::Reboot() {
  RETURN_IF_ERROR(Order("set-action", {{"reboot", "reset"}}));
  RETURN_IF_ERROR(Order("system_reset"));
  RETURN_IF_ERROR(monitor_->AwaitEvent("RESET"));
  RETURN_IF_ERROR(Order("set-action", {{"reboot", "shutdown"}}));
  return Order("cont");
}

}  // namespace

Result<int> RunMachine(cli::RunOptions options) {
  Result<records::Container> requested = cli::DescribeContainer(options);
  if (!requested) return requested.error();
  Result<QemuCommand> command = QemuCommand::Read(std::move(options.command));
  if (!command) return command.error();
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, QEMU's status would be lost
  RETURN_IF_ERROR(cli::EnsureDaemons(admin::HostFolder::FromEnvironment()));
  Result<os::SocketPair> orders = os::MakeSocketPair(SOCK_SEQPACKET);
  if (!orders) return orders.error();
  sigset_t before;
  const os::UniqueFd signals = cli::BlockSupervisedSignals(before);
  const pid_t qemu = signals ? fork() : -1;
  if (qemu < 0) return os::SystemFailure("cannot start " + command->words[0]);
  if (qemu == 0) {
    orders->near.Close();
    BecomeQemu(*command, orders->far.get(), before);
  }
  orders->far.Close();

  Supervisor supervisor(std::move(*command), qemu, std::move(*requested));
  const Result<> started = supervisor.Start(orders->near.get());
  // QEMU has said what is wrong with its command line.
  if (!started && started.error().code == ESRCH) return cli::AwaitStatus(qemu);
  Result<int> status = started ? supervisor.Run(signals.get()) : started.error();
  if (!status) {
    kill(qemu, SIGTERM);
    orders->near.Close();
    cli::AwaitStatus(qemu);
  }
  return status;
}

}  // namespace freeflow::vm
