#include "ffr/container_folder.h"

#include <fmt/format.h>

#include <fstream>
#include <span>
#include <utility>
#include <vector>

#include "core/abi/control.h"
#include "core/addresses.h"
#include "ffr/os/packet_socket.h"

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

std::vector<std::pair<std::string, std::string>> SysfsFiles(const Gid& address,
                                                            const std::string& interface) {
  const std::string verbs = "class/infiniband_verbs/";
  const std::string device = fmt::format("class/infiniband/{}/", abi::kDeviceName);
  const std::string port = device + "ports/1/";
  const std::string guid = ColonHex(address.NodeGuid());
  std::vector<std::pair<std::string, std::string>> files = {
      {verbs + "abi_version", "6"},
      {verbs + "uverbs0/abi_version", "2"},
      {verbs + "uverbs0/dev", fmt::format("{}:{}", abi::kDeviceMajor, abi::kDeviceMinor)},
      {verbs + "uverbs0/ibdev", abi::kDeviceName},
      {device + "node_type", "1: CA"},
      {device + "node_desc", "FreeFlow virtual NIC"},
      {device + "node_guid", guid},
      {device + "sys_image_guid", guid},
      {port + "link_layer", "Ethernet"},
      {port + "state", "4: ACTIVE"},
      {port + "phys_state", "5: LinkUp"},
      {port + "rate", "100 Gb/sec (4X EDR)"},
      {port + "lid", "0x0"},
      {port + "pkeys/0", "0xffff"},
  };
  const std::array<Gid, abi::kGidTableSize> gids = {address.LinkLocalAlias(), address};
  for (size_t index = 0; index < gids.size(); ++index) {
    files.emplace_back(fmt::format("{}gids/{}", port, index), ColonHex(gids[index].bytes));
    // libibverbs fails to list the table if even an empty entry has no type.
    files.emplace_back(fmt::format("{}gid_attrs/types/{}", port, index), "RoCE v2");
    if (index < Addresses::kIpv6Index)
      files.emplace_back(fmt::format("{}gid_attrs/ndevs/{}", port, index), interface);
  }
  return files;
}

}  // namespace

os::Result<os::UniqueFd> CreateContainerFolder(const std::filesystem::path& folder,
                                               const Gid& address, const std::string& interface) {
  for (const auto& [name, text] : SysfsFiles(address, interface)) {
    const std::filesystem::path path = folder / abi::kSysfsName / name;
    std::error_code ignored;  // writing the file reports it
    std::filesystem::create_directories(path.parent_path(), ignored);
    std::ofstream file(path);
    if (!(file << text << '\n' << std::flush)) {
      return os::SystemFailure("cannot write " + path.string());
    }
  }
  // Open to any user who can name the folder, which cannot be listed or guessed.
  return os::Listen(folder / abi::kSocketName, 0666);
}

}  // namespace freeflow::router
