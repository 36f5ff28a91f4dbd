#include "tools/freeflow/vm/machine/qemu_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <regex>

#include "tools/freeflow/vm/link/port.h"

namespace freeflow::vm {
namespace {

struct Ban {
  std::string_view option;
  std::string_view in_value;
  std::string_view why;
};

constexpr std::string_view kMigration =
    "a virtual machine with the NIC cannot migrate or resume a snapshot";
constexpr std::string_view kResizing =
    "the NIC needs RAM of a fixed size, without ballooning or hot-plugging";
constexpr std::string_view kOwnMemory =
    "FreeFlow provides the guest's RAM, in the size that -m gives";
constexpr std::string_view kOneThread =
    "atomics are not atomic where one thread emulates all processors";

constexpr auto kBans = std::to_array<Ban>({
    {"incoming", "", kMigration},
    {"loadvm", "", kMigration},
    {"device", "virtio-balloon", kResizing},
    {"device", "virtio-mem", kResizing},
    {"m", "maxmem=", kResizing},
    {"mem-path", "", kOwnMemory},
    {"numa", "memdev=", kOwnMemory},
    {"machine", "memory-backend=", kOwnMemory},
    {"machine", "memory.", kOwnMemory},
    {"M", "memory-backend=", kOwnMemory},
    {"M", "memory.", kOwnMemory},
    {"accel", "thread=single", kOneThread},
    {"icount", "", kOneThread},
    {"daemonize", "", "the NIC lasts only as long as the process that `freeflow vm` starts"},
});

// The value of each use of that option, or whatever word follows it.
std::vector<std::string> ValuesOf(const std::vector<std::string>& words, std::string_view option) {
  std::vector<std::string> values;
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i] == fmt::format("-{}", option) || words[i] == fmt::format("--{}", option))
      values.push_back(i + 1 < words.size() ? words[i + 1] : "");
  }
  return values;
}

bool Has(const std::vector<std::string>& words, std::string_view option,
         std::string_view in_value = "") {
  return std::ranges::any_of(ValuesOf(words, option), [&](const std::string& value) {
    return value.find(in_value) != std::string::npos;
  });
}

// Without KVM, QEMU makes atomics and fences real only for a machine that may get a second CPU.
bool MayGetSecondCpu(const std::vector<std::string>& words) {
  return std::ranges::any_of(ValuesOf(words, "smp"), [](const std::string& value) {
    return std::regex_search(value, std::regex("[2-9]|1[0-9]"));
  });
}

}  // namespace

Result<QemuCommand> QemuCommand::Read(std::vector<std::string> words) {
  for (const auto& [option, in_value, why] : kBans) {
    if (Has(words, option, in_value))
      return Failure{fmt::format("{}; leave out -{}{}{}", why, option,
                                 in_value.empty() ? "" : " with ", in_value)};
  }
  QemuCommand command{
      .starts_paused = Has(words, "S"),
      .reboots = !Has(words, "no-reboot") && !Has(words, "action", "reboot=shutdown"),
      .stays_after_shutdown = Has(words, "no-shutdown") || Has(words, "action", "shutdown=pause")};
  for (const std::string& value : ValuesOf(words, "m")) {
    std::smatch size;
    if (std::regex_search(value, size, std::regex("(^|size=)([0-9.]+)([^,]*)")))
      command.ram_size = size.str(2) + (size.length(3) == 0 ? "M" : size.str(3));
  }
  command.words = std::move(words);
  return command;
}

std::vector<std::string> QemuCommand::Complete(const Descriptors& descriptors,
                                               const std::string& network) const {
  std::vector<std::string> all = words;
  const auto add = [&](const char* option, const std::string& value) {
    all.insert(all.end(), {option, value});
  };
  if (!MayGetSecondCpu(words)) add("-smp", "1,maxcpus=2,sockets=2");
  // Another monitor would take the default one from the terminal, and with it Ctrl-A X.
  if (Has(words, "nographic") &&
      std::ranges::none_of(std::array{"nodefaults", "serial", "monitor", "mon", "qmp"},
                           [&](const char* option) { return Has(words, option); }))
    add("-serial", "mon:stdio");
  add("-object",
      fmt::format("memory-backend-file,id=freeflow-ram,share=on,size={},mem-path=/proc/self/fd/{}",
                  ram_size, descriptors.ram));
  add("-machine", "memory-backend=freeflow-ram");
  add("-device", "virtio-serial-pci,id=freeflow-bus");
  add("-chardev", fmt::format("socket,id=freeflow-proxy,fd={}", descriptors.port));
  add("-device",
      fmt::format("virtserialport,bus=freeflow-bus.0,chardev=freeflow-proxy,id={},name={}", kPortId,
                  kPortName));
  add("-netdev", fmt::format("tap,id=freeflow-tap,fd={}", descriptors.tap));
  add("-device", "virtio-net-pci,netdev=freeflow-tap,romfile=," + network);
  add("-chardev", fmt::format("socket,id=freeflow-monitor,fd={}", descriptors.monitor));
  add("-mon", "chardev=freeflow-monitor,mode=control");
  add("-action", "reboot=shutdown,shutdown=pause");
  all.emplace_back("-S");
  return all;
}

}  // namespace freeflow::vm
