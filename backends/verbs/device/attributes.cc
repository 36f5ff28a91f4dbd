#include "backends/verbs/device/attributes.h"

#include <sys/resource.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <span>

#include "backends/verbs/device/owned.h"
#include "ffo/base/os/capability.h"

namespace freeflow::verbs {
namespace {

struct DeviceList {
  int count = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{ibv_get_device_list(&count),
                                                            ibv_free_device_list};

  std::span<ibv_device*> devices() const {
    return {list.get(), list ? static_cast<size_t>(count) : 0};
  }
};

// Empty if there is no such file.
std::string FirstLineOf(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

backend::Place PlaceOf(const std::filesystem::path& device_folder) {
  std::error_code ignored;
  const std::filesystem::path function =
      std::filesystem::canonical(device_folder / "device", ignored);
  const size_t devices = function.native().rfind("/devices/");
  if (devices == std::string::npos) return {};
  backend::Place place{function.native().substr(devices + 1),
                       FirstLineOf(function / "local_cpulist")};
  for (const char* name : {"numa_node", "local_cpus", "local_cpulist", "current_link_speed",
                           "current_link_width", "max_link_speed", "max_link_width"})
    place.pci_files[name] = FirstLineOf(function / name);
  return place;
}

DeviceAttributes SurveyDevice(ibv_device* device) {
  DeviceAttributes info{device->name};
  const Owned<ibv_context> context(ibv_open_device(device));
  info.open_error =
      context ? ibv_query_device_ex(context.get(), nullptr, &info.attributes) : LastError();
  for (int number = 1; number <= info.attributes.orig_attr.phys_port_cnt; ++number) {
    info.ports.emplace_back(SurveyPort(context.get(), number)).rate = FirstLineOf(
        std::filesystem::path(device->ibdev_path) / "ports" / std::to_string(number) / "rate");
  }
  info.place = PlaceOf(device->ibdev_path);
  return info;
}

uint64_t LockableBytes() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  // The router raises its limit to the hard one.
  return os::HasCapability(CAP_IPC_LOCK) ? UINT64_MAX : limit.rlim_max;
}

}  // namespace

PortAttributes SurveyPort(ibv_context* context, uint8_t number) {
  PortAttributes port{number};
  ibv_query_port(context, number, &port.attributes);
  for (int index = 0; index < port.attributes.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, number, index, &entry, 0) == 0) port.gids.push_back(entry);
  }
  __be16 pkey = 0;
  for (int index = 0; index < port.attributes.pkey_tbl_len; ++index)
    port.pkeys.push_back(ibv_query_pkey(context, number, index, &pkey) == 0 ? be16toh(pkey) : 0);
  return port;
}

HostAttributes Survey() {
  HostAttributes host{.lockable_bytes = LockableBytes()};
  const DeviceList list;
  for (ibv_device* device : list.devices()) host.devices.push_back(SurveyDevice(device));
  return host;
}

ibv_context* OpenDevice(const std::string& name) {
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (device->name == name) return ibv_open_device(device);
  }
  errno = ENODEV;
  return nullptr;
}

}  // namespace freeflow::verbs
