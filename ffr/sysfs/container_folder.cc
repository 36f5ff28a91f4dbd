#include "ffr/sysfs/container_folder.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <span>
#include <utility>
#include <vector>

#include "core/abi/control.h"
#include "ffo/base/os/new_file.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::router {
namespace {

// Such as "fe80:0000:0000:0000".
std::string ColonHex(std::span<const uint8_t> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    text += fmt::format("{}{:02x}{:02x}", i == 0 ? "" : ":", bytes[i], bytes[i + 1]);
  }
  return text;
}

using Files = std::vector<std::pair<std::string, std::string>>;

std::string DeviceFolder() { return fmt::format("class/infiniband/{}/", abi::kDeviceName); }

Files DeviceFiles(const Gid& address) {
  const std::string verbs = "class/infiniband_verbs/";
  const std::string device = DeviceFolder();
  const std::string port = device + "ports/1/";
  const std::string guid = ColonHex(address.NodeGuid());
  return {
      {verbs + "abi_version", "6"},
      {verbs + "uverbs0/abi_version", "2"},
      {verbs + "uverbs0/dev", fmt::format("{}:{}", abi::kDeviceMajor, abi::kDeviceMinor)},
      {verbs + "uverbs0/ibdev", abi::kDeviceName},
      {"class/misc/rdma_cm/abi_version", "4"},
      {device + "device/numa_node", "-1"},
      {device + "node_type", "1: CA"},
      {device + "board_id", "FreeFlow"},
      {device + "fw_ver", "0.0.0"},
      {device + "node_desc", "FreeFlow virtual NIC"},
      {device + "node_guid", guid},
      {device + "sys_image_guid", guid},
      {port + "link_layer", "Ethernet"},
      {port + "state", "4: ACTIVE"},
      {port + "phys_state", "5: LinkUp"},
      {port + "rate", "100 Gb/sec (4X EDR)"},
      {port + "pkeys/0", "0xffff"},
  };
}

// The kernel counts data in words of four bytes. There are no packets here, so a message is one.
Files CounterFiles(const Traffic& traffic) {
  const std::string counters = DeviceFolder() + "ports/1/counters/";
  return {{counters + "port_xmit_data", std::to_string(traffic.bytes_out() / 4)},
          {counters + "port_rcv_data", std::to_string(traffic.bytes_in() / 4)},
          {counters + "port_xmit_packets", std::to_string(traffic.requests)},
          {counters + "port_rcv_packets", std::to_string(traffic.peer_requests)}};
}

// A file with no text is removed.
Result<> Write(const std::filesystem::path& folder, const Files& files) {
  const std::filesystem::path draft = folder / "draft";
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = folder / abi::kSysfsName / name;
    std::error_code ignored;  // writing the file reports it
    if (text.empty()) {
      std::filesystem::remove(path, ignored);
      continue;
    }
    std::filesystem::create_directories(path.parent_path(), ignored);
    if (!os::WriteNewFile(draft, text + '\n', 0644) || rename(draft.c_str(), path.c_str()) != 0)
      return os::SystemFailure("cannot write " + path.string());
  }
  return {};
}

}  // namespace

Result<> WriteGidTable(const std::filesystem::path& folder, const Addresses& addresses,
                       const std::string& interface) {
  const std::string port = DeviceFolder() + "ports/1/";
  Files files = {{port + "lid", fmt::format("{:#x}", addresses.Primary().Lid())}};
  for (uint8_t index = 0; index < abi::kGidTableSize; ++index) {
    const std::optional<Gid> gid = addresses.GidAt(index);
    // libibverbs fails to list the table if even an empty entry has no type.
    files.emplace_back(fmt::format("{}gid_attrs/types/{}", port, index), "RoCE v2");
    files.emplace_back(fmt::format("{}gid_attrs/ndevs/{}", port, index), gid ? interface : "");
    files.emplace_back(fmt::format("{}gids/{}", port, index), ColonHex(gid.value_or(Gid{}).bytes));
  }
  const std::filesystem::path interfaces = DeviceFolder() + "device/net";
  std::error_code ignored;  // there are none at first
  if (!std::filesystem::exists(folder / abi::kSysfsName / interfaces / interface, ignored))
    std::filesystem::remove_all(folder / abi::kSysfsName / interfaces, ignored);
  files.emplace_back(interfaces / interface / "dev_port", "0");
  return Write(folder, files);
}

// A counter only grows, so its new text covers the old.
void UpdatePortCounters(const std::filesystem::path& folder, const Traffic& traffic) {
  for (const auto& [name, text] : CounterFiles(traffic)) {
    const os::UniqueFd file(open((folder / abi::kSysfsName / name).c_str(),
                                 O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    const std::string line = text + '\n';
    if (!file || pwrite(file.get(), line.data(), line.size(), 0) < 0) return;
  }
}

Result<os::UniqueFd> FillContainerFolder(const std::filesystem::path& folder,
                                         const Addresses& addresses, const std::string& interface) {
  RETURN_IF_ERROR(Write(folder, DeviceFiles(addresses.Primary())));
  RETURN_IF_ERROR(Write(folder, CounterFiles({})));
  RETURN_IF_ERROR(WriteGidTable(folder, addresses, interface));
  // Open to any user who can name the folder, which cannot be listed or guessed.
  return os::Listen(folder / abi::kSocketName, 0666);
}

}  // namespace freeflow::router
