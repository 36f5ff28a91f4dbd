// What a backend offers the router: how to name, check and open its NICs. core/nic/nic.h has the
// contract of an open NIC, with how the router waits for it.
//
// To add a backend, define its Backend in a folder of its own, and list it in backends/table.cc.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/nic/nic.h"
#include "core/types/result.h"

namespace freeflow::backend {

// By nic::Priority.
using PerPriority = std::array<uint8_t, 3>;

// One line of `freeflow doctor --nic`, or of the router's log.
struct Finding {
  enum class Level : uint8_t { kOk, kWarning, kError };

  std::string check;
  Level level;
  std::string detail;  // with the fix, unless all is well
};

// What the operator has chosen for all packets. Without classes or levels, each program's own
// count.
struct WireSettings {
  std::optional<PerPriority> traffic_classes;
  std::optional<PerPriority> service_levels;
  std::optional<uint16_t> pkey;
};

struct OpenRequest {
  std::string selector;  // what follows the backend's name and a colon in `--nic`
  WireSettings wire;
  // Where other hosts reach this router, if it is in a cluster.
  std::optional<Gid> host_address;
  uint16_t host_port = 0;
  // One for each shard. Any thread may call it, to end that shard's sleep.
  std::vector<std::function<void()>> wakers;
};

// Where a card is in the machine, by which programs choose the one near their CPUs or their GPU.
// All of it is empty for a software NIC.
struct Place {
  std::string pci_path;    // in sysfs, such as "devices/pci0000:16/0000:16:02.0/0000:17:00.0"
  std::string local_cpus;  // such as "0-15,32-47"
  std::map<std::string, std::string>
      pci_files;     // those about its node and its link, with their text
  std::string rate;  // as the port's file of that name has it
};

struct Device {
  // A value of `--nic` that selects this device again, with all that was chosen, such as
  // "mlx5:mlx5_0:1:3".
  std::string name;
  std::vector<Finding> findings;
  Place place;
  std::shared_ptr<void> shared;                 // what the NICs share; it must outlive them
  std::vector<std::unique_ptr<nic::Nic>> nics;  // one for each shard
};

struct Backend {
  std::string_view name;
  std::string_view usage;  // for the message about a `--nic` that names nothing
  // Its NICs reach other hosts through the router's TCP streams, and so reach no other kind of NIC.
  // In a cluster they must then be soft::NetworkNics, to which the router hands the streams.
  bool uses_streams;
  bool (*accepts)(std::string_view selector);
  // A selector for each card that this one stands for. Each names its card, whatever happens to the
  // others later. If it stands for none, it is returned as it is, for open() to say why.
  std::vector<std::string> (*expand)(std::string_view selector);
  // What open() would find, without opening anything.
  std::vector<Finding> (*probe)(std::string_view selector);
  // It may confine the calling thread to the cores that are near the device. The failure's
  // code is ENODEV if there is no such device to open.
  Result<Device> (*open)(const OpenRequest& request);
};

}  // namespace freeflow::backend
