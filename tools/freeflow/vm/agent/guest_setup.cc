#include "tools/freeflow/vm/agent/guest_setup.h"

#include <fcntl.h>

#include <fstream>

#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/container/tenant_network.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/vm/link/port.h"

namespace freeflow::vm {
namespace {

namespace fs = std::filesystem;

// Any other default route of the guest's comes first.
constexpr uint32_t kRouteMetric = 65535;

std::optional<std::string> FindInterface(const std::string& mac) {
  std::error_code ignored;
  for (const auto& interface : fs::directory_iterator("/sys/class/net", ignored)) {
    std::string address;
    std::ifstream(interface.path() / "address") >> address;
    if (address == mac && exists(interface.path() / "device", ignored))
      return interface.path().filename();
  }
  return std::nullopt;
}

Result<> CheckChange(const std::error_code& error, const fs::path& path) {
  if (error) return os::SystemFailure("cannot write " + path.string(), error.value());
  return {};
}

// In place, since tools keep counters' files open.
Result<> WriteText(const fs::path& path, const std::string& text) {
  const os::UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  if (file && cli::WriteAll(file.get(), text) && ftruncate(file.get(), std::ssize(text)) == 0)
    return {};
  return os::SystemFailure("cannot write " + path.string());
}

}  // namespace

Result<> SetUpInterface(const frames::Welcome& welcome) {
  const std::optional<std::string> name = FindInterface(welcome.mac());
  if (!name)
    return Failure{"no interface has the address " + welcome.mac() + "; run `modprobe virtio_net`"};
  Result<net::Netlink> netlink = net::Netlink::Open();
  if (!netlink) return netlink.error();
  if (*name != cli::kMachineLink) RETURN_IF_ERROR(netlink->Rename(*name, cli::kMachineLink));
  RETURN_IF_ERROR(netlink->SetUp(cli::kMachineLink));
  for (const std::string& text : welcome.addresses()) {
    const std::optional<ffo::Prefix> address = ffo::Prefix::Parse(text);
    if (!address) return Failure{"the host has sent a malformed address"};
    const Result<> added = netlink->AddAddress(cli::kMachineLink, *address, kRouteMetric);
    if (!added && added.error().code != EEXIST) return added.error();
  }
  return {};
}

Result<> ClearTree() {
  const fs::path folder = kGuestFolder;
  std::error_code error;
  for (const char* part : {abi::kSysfsName, abi::kDeviceFilesName})
    fs::remove_all(folder / part, error);
  fs::create_directories(folder, error);
  return CheckChange(error, folder);
}

Result<> ChangeTree(const frames::TreeEntry& entry) {
  using frames::TreeEntry;
  const fs::path path = fs::path(kGuestFolder) / entry.path();
  if (entry.kind() == TreeEntry::FILE) return WriteText(path, entry.text());
  std::error_code error;
  if (entry.kind() == TreeEntry::FOLDER) {
    fs::create_directories(path, error);
  } else {
    fs::remove_all(path, error);
    if (entry.kind() == TreeEntry::LINK) fs::create_symlink(entry.text(), path, error);
  }
  return CheckChange(error, path);
}

}  // namespace freeflow::vm
