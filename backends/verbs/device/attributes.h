// What this host's RDMA devices say of themselves. Every choice is made from these, so that it can
// be tested against the recorded facts of devices that are not at hand.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#include "backends/interface/backend.h"

namespace freeflow::verbs {

struct PortAttributes {
  uint8_t number = 0;
  ibv_port_attr attributes{};
  std::vector<ibv_gid_entry> gids;  // those that are in use
  std::vector<uint16_t> pkeys;
  std::string rate;  // as in sysfs
};

struct DeviceAttributes {
  std::string name;
  int open_error = 0;  // an errno value; if it is set, the rest is not
  ibv_device_attr_ex attributes{};
  std::vector<PortAttributes> ports;
  backend::Place place;  // but for its rate
};

struct HostAttributes {
  std::vector<DeviceAttributes> devices;
  uint64_t lockable_bytes = UINT64_MAX;
};

HostAttributes Survey();
PortAttributes SurveyPort(ibv_context* context, uint8_t number);

// Null, with errno set, if that fails.
ibv_context* OpenDevice(const std::string& name);

}  // namespace freeflow::verbs
