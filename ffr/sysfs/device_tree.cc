#include "ffr/sysfs/device_tree.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <span>
#include <utility>

#include "core/abi/control.h"
#include "ffo/base/os/new_file.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {
namespace {

namespace fs = std::filesystem;

// Such as "fe80:0000:0000:0000".
std::string ColonHex(std::span<const uint8_t> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    text += fmt::format("{}{:02x}{:02x}", i == 0 ? "" : ":", bytes[i], bytes[i + 1]);
  }
  return text;
}

// Each with its path from the tree's root.
using Files = std::vector<std::pair<fs::path, std::string>>;

fs::path DeviceFolder(RailId rail) { return "class/infiniband/" + abi::DeviceName(rail); }
fs::path VerbsFolder(RailId rail) {
  return fmt::format("class/infiniband_verbs/uverbs{}", Raw(rail));
}

// hwloc passes over a device that has no parent, or lies under devices/virtual.
fs::path ParentOf(RailId rail, const backend::Place& place) {
  return place.pci_path.empty() ? fmt::format("devices/platform/freeflow.{}", Raw(rail))
                                : place.pci_path;
}

// What the device's folder is a link to.
fs::path TargetOf(RailId rail, const backend::Place& place) {
  return "../.." / ParentOf(rail, place) / "infiniband" / abi::DeviceName(rail);
}

fs::path DeviceFile(const std::string& name) {
  return fs::path("..") / abi::kDeviceFilesName / name;
}

Files StateFiles(RailId rail, bool is_up) {
  return {{DeviceFolder(rail) / "ports/1/state", is_up ? "4: ACTIVE" : "1: DOWN"},
          {DeviceFolder(rail) / "ports/1/phys_state", is_up ? "5: LinkUp" : "3: Disabled"}};
}

Files DeviceFiles(RailId rail, const Gid& address, const backend::Place& place) {
  const fs::path device = DeviceFolder(rail);
  const fs::path port = device / "ports/1";
  const std::string guid = ColonHex(address.NodeGuid(rail));
  Files files = {
      {device / "device/numa_node", "-1"},
      {device / "node_type", "1: CA"},
      {device / "board_id", "FreeFlow"},
      {device / "hca_type", "FreeFlow"},
      {device / "hw_rev", "0x0"},
      {device / "fw_ver", "0.0.0"},
      {device / "node_desc", "FreeFlow virtual NIC"},
      {device / "node_guid", guid},
      {device / "sys_image_guid", guid},
      {port / "link_layer", "Ethernet"},
      {port / "cap_mask", "0x04000000"},  // IBV_PORT_IP_BASED_GIDS
      {port / "lid_mask_count", "0"},
      {port / "sm_lid", "0x0"},
      {port / "sm_sl", "0"},
      {port / "rate", place.rate.empty() ? "100 Gb/sec (4X EDR)" : place.rate},
      {port / "pkeys/0", "0xffff"},
  };
  for (const auto& [name, text] : place.pci_files)
    files.emplace_back(device / "device" / name, text);
  // UCX knows a PCI function by this file.
  if (!place.pci_path.empty()) files.emplace_back(device / "device/device", "0x0000");
  return files;
}

// With the last of these, libibverbs lists the device.
Files VerbsFiles(RailId rail) {
  const fs::path verbs = VerbsFolder(rail);
  return {
      {DeviceFile(verbs.filename()), "The library opens this device."},
      {verbs / "abi_version", "2"},
      {verbs / "dev", fmt::format("{}:{}", abi::kDeviceMajor, abi::kFirstDeviceMinor + Raw(rail))},
      {verbs / "ibdev", abi::DeviceName(rail)}};
}

// The kernel counts data in words of four bytes. There are no packets here, so a message is one.
// The hw_counters have a ConnectX's names, and are those of all the container's devices.
Files CounterFiles(RailId rail, const Traffic& traffic, const Failures& failures) {
  const fs::path counters = DeviceFolder(rail) / "ports/1/counters";
  const fs::path hardware = DeviceFolder(rail) / "ports/1/hw_counters";
  const auto count = [&](Status status) { return std::to_string(failures.at(Raw(status))); };
  return {{counters / "port_xmit_data", std::to_string(traffic.bytes_out() / 4)},
          {counters / "port_rcv_data", std::to_string(traffic.bytes_in() / 4)},
          {counters / "port_xmit_packets", std::to_string(traffic.requests)},
          {counters / "port_rcv_packets", std::to_string(traffic.peer_requests)},
          {hardware / "local_ack_timeout_err", count(Status::kRetryExceeded)},
          {hardware / "rnr_nak_retry_err", count(Status::kRnrRetryExceeded)},
          {hardware / "req_remote_access_errors", count(Status::kRemoteAccess)},
          {hardware / "req_remote_invalid_request", count(Status::kRemoteInvalidRequest)},
          {hardware / "resp_local_length_error", count(Status::kLocalLength)}};
}

Result<> WriteFiles(const fs::path& folder, const Files& files) {
  const fs::path draft = folder / "draft";
  for (const auto& [name, text] : files) {
    const fs::path path = folder / abi::kSysfsName / name;
    std::error_code ignored;  // writing the file reports it
    fs::create_directories(path.parent_path(), ignored);
    if (!os::WriteNewFile(draft, text + '\n', 0644) || rename(draft.c_str(), path.c_str()) != 0)
      return os::SystemFailure("cannot write " + path.string());
  }
  return {};
}

void LinkToPlace(const fs::path& root, RailId rail, const backend::Place& place) {
  std::error_code ignored;  // a link may be there already
  const fs::path function = root / ParentOf(rail, place);
  const fs::path device = function / "infiniband" / abi::DeviceName(rail);
  for (const fs::path& made : {device, root / "class/infiniband"})
    fs::create_directories(made, ignored);
  fs::create_symlink("../..", device / "device", ignored);
  fs::create_symlink(TargetOf(rail, place), root / DeviceFolder(rail), ignored);
  if (place.pci_path.empty()) return;
  fs::create_directories(root / "bus/pci", ignored);
  // NCCL asks for the bus of function 0, and of device 0, in the card's place (ncclIbGetPciPath).
  const std::string name = function;
  for (const std::string_view ending : {"", "0", "00.0"}) {
    const fs::path sibling = name.substr(0, name.size() - ending.size()).append(ending);
    fs::create_directory(sibling, ignored);
    fs::create_symlink((root / "bus/pci").lexically_relative(sibling), sibling / "subsystem",
                       ignored);
  }
}

Result<> WriteGidTable(const DeviceTree& tree, RailId rail) {
  const fs::path port = DeviceFolder(rail) / "ports/1";
  Files files = {{port / "lid", fmt::format("{:#x}", tree.addresses.Primary().Lid())}};
  for (uint8_t index = 0; index < abi::kGidTableSize; ++index) {
    const std::string name = std::to_string(index);
    if (index >= abi::kGids) {
      // libibverbs reads the type first, and takes the kernel's refusal to give one for this.
      files.emplace_back(port / "gid_attrs/types" / name, "IB/RoCE v1");
      files.emplace_back(port / "gids" / name, ColonHex(Gid{}.bytes));
      continue;
    }
    files.emplace_back(port / "gid_attrs/types" / name, "RoCE v2");
    files.emplace_back(port / "gid_attrs/ndevs" / name, tree.interface);
    files.emplace_back(port / "gids" / name, ColonHex(tree.addresses.GidAt(index, rail).bytes));
  }
  const fs::path interfaces = DeviceFolder(rail) / "device/net";
  const fs::path root = tree.folder / abi::kSysfsName;
  std::error_code ignored;  // there are none at first
  if (!fs::exists(root / interfaces / tree.interface, ignored))
    fs::remove_all(root / interfaces, ignored);
  files.emplace_back(interfaces / tree.interface / "dev_port", "0");
  return WriteFiles(tree.folder, files);
}

Result<> WriteDevice(const DeviceTree& tree, RailId rail, const Traffic& traffic,
                     const Failures& failures) {
  const backend::Place& place = *tree.cards[Raw(rail)].place;
  LinkToPlace(tree.folder / abi::kSysfsName, rail, place);
  RETURN_IF_ERROR(WriteFiles(tree.folder, DeviceFiles(rail, tree.addresses.Primary(), place)));
  RETURN_IF_ERROR(WriteFiles(tree.folder, StateFiles(rail, tree.cards[Raw(rail)].port_is_up)));
  RETURN_IF_ERROR(WriteFiles(tree.folder, CounterFiles(rail, traffic, failures)));
  RETURN_IF_ERROR(WriteGidTable(tree, rail));
  return WriteFiles(tree.folder, VerbsFiles(rail));
}

// Removes the device unless it is in its card's place. True if it is still there.
bool KeepIfInPlace(const DeviceTree& tree, RailId rail) {
  const fs::path root = tree.folder / abi::kSysfsName;
  const std::optional<backend::Place> place =
      Raw(rail) < tree.cards.size() ? tree.cards[Raw(rail)].place : std::nullopt;
  std::error_code ignored;
  if (!fs::exists(root / VerbsFolder(rail), ignored)) return false;
  if (place && fs::read_symlink(root / DeviceFolder(rail), ignored) == TargetOf(rail, *place))
    return true;
  // A link's target stays, unlisted, since the container may have made the link lead anywhere.
  for (const fs::path& gone :
       {VerbsFolder(rail), DeviceFolder(rail), DeviceFile(VerbsFolder(rail).filename())})
    fs::remove_all(root / gone, ignored);
  return false;
}

}  // namespace

Result<> DeviceTree::Write() const {
  RETURN_IF_ERROR(WriteFiles(folder, {{"class/infiniband_verbs/abi_version", "6"},
                                      {"class/misc/rdma_cm/abi_version", "4"},
                                      {DeviceFile("rdma_cm"), "The library opens this device."}}));
  for (uint32_t i = 0; i < kMaxRails; ++i) {
    KeepIfInPlace(*this, RailId{i});
    if (i < cards.size() && cards[i].place) RETURN_IF_ERROR(WriteDevice(*this, RailId{i}, {}, {}));
  }
  return {};
}

Result<> DeviceTree::Update(const TrafficByRail& traffic, const Failures& failures) const {
  for (uint32_t i = 0; i < kMaxRails; ++i) {
    if (KeepIfInPlace(*this, RailId{i})) {
      RETURN_IF_ERROR(WriteFiles(folder, StateFiles(RailId{i}, cards[i].port_is_up)));
    } else if (i < cards.size() && cards[i].place) {
      RETURN_IF_ERROR(WriteDevice(*this, RailId{i}, traffic[i], failures));
    }
  }
  return {};
}

Result<> DeviceTree::WriteGidTables() const {
  for (uint32_t i = 0; i < cards.size(); ++i) {
    if (cards[i].place) RETURN_IF_ERROR(WriteGidTable(*this, RailId{i}));
  }
  return {};
}

// A counter only grows, so its new text covers the old.
void UpdatePortCounters(const fs::path& folder, RailId rail, const Traffic& traffic,
                        const Failures& failures) {
  for (const auto& [name, text] : CounterFiles(rail, traffic, failures)) {
    const os::UniqueFd file(open((folder / abi::kSysfsName / name).c_str(),
                                 O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    const std::string line = text + '\n';
    if (!file || pwrite(file.get(), line.data(), line.size(), 0) < 0) return;
  }
}

}  // namespace freeflow::router
