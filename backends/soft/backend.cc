#include "backends/soft/backend.h"

#include <random>

#include "backends/soft/soft_nic.h"

namespace freeflow::soft {
namespace {

Result<backend::Device> OpenDevice(const backend::OpenRequest& request) {
  const auto fabric = std::make_shared<Fabric>(request.wakers);
  backend::Device device{.name = "soft", .shared = fabric};
  for (uint32_t shard = 0; shard < request.wakers.size(); ++shard) {
    if (!request.host_address) {
      device.nics.push_back(MakeNic(*fabric, shard));
      continue;
    }
    // The random part keeps the QPs of an earlier run of this router apart from this one's.
    device.nics.push_back(MakeNetworkNic(*fabric, shard,
                                         {.gid = *request.host_address,
                                          .datagram_qpn = shard << 16 | request.host_port,
                                          .datagram_qkey = std::random_device()()}));
  }
  return device;
}

}  // namespace

const backend::Backend kBackend = {
    .name = "soft",
    .usage = "soft",
    .uses_streams = true,
    .accepts = [](std::string_view selector) { return selector.empty(); },
    .expand = [](std::string_view selector) { return std::vector{std::string(selector)}; },
    .probe = [](std::string_view /*selector*/) { return std::vector<backend::Finding>(); },
    .open = OpenDevice};

}  // namespace freeflow::soft
