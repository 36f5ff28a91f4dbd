// The sysfs tree in a container's folder, in which programs find one virtual device for each card,
// and the files that stand for /dev/infiniband.
//
// The device of a PCI card lies under that card's own path, since NCCL and UCX resolve the links
// to learn what is near it. The folder there is a stand-in: with the card's `modalias` or `vendor`,
// libibverbs and UCX would take the device for the card itself.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "backends/interface/backend.h"
#include "core/host/container_report.h"
#include "core/types/addresses.h"
#include "core/types/result.h"

namespace freeflow::router {

struct DeviceTree {
  struct Card {
    std::optional<backend::Place> place;  // none unless it is open
    bool port_is_up;
  };

  // All of it, with counters of zero.
  Result<> Write() const;
  // Only the ports' states, and the devices whose card has come, gone or changed its place.
  Result<> Update(const TrafficByRail& traffic, const Failures& failures) const;
  // A program that reads an entry meanwhile gets the old one or the new.
  Result<> WriteGidTables() const;

  std::filesystem::path folder;  // the container's
  Addresses addresses;
  std::string interface;    // the container's network interface for them
  std::vector<Card> cards;  // by rail
};

// In place, since tools keep the files open. It does nothing if the folder has gone.
void UpdatePortCounters(const std::filesystem::path& folder, RailId rail, const Traffic& traffic,
                        const Failures& failures);

}  // namespace freeflow::router
