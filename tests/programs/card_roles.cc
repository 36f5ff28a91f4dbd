// A role that uses the card's queues behind its library's back (core/abi/card.h).
#include <fstream>
#include <limits>
#include <string>

#include "ffl/card/wqes.h"
#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

std::vector<std::byte*> FindMappings(const std::string& name) {
  std::vector<std::byte*> starts;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(name) != std::string::npos)
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      starts.push_back(reinterpret_cast<std::byte*>(std::stoull(line, nullptr, 16)));
  }
  return starts;
}

}  // namespace

// For each line of input, it has the model card do its last WRITE again.
void RingTheCard() {
  const Peer peer(300'000);
  peer.Meet();
  const auto write = Request(IBV_WR_RDMA_WRITE, 0, peer.address + 8192, peer.key);
  Require(peer.endpoint.Do(write, {peer.buffer.Entry(0, 8)}) == IBV_WC_SUCCESS, "writing");
  std::byte* file = FindMappings("freeflow-card").at(0);
  const auto& page = *reinterpret_cast<abi::CardPage*>(file);
  const abi::CardQueues queues =
      reinterpret_cast<abi::CardLink*>(file + page.links.at(peer.endpoint.qp->handle))->queues;
  auto* record = reinterpret_cast<volatile uint32_t*>(file + queues.record) + MLX5_SND_DBR;
  auto* blocks = reinterpret_cast<std::array<uint64_t, 8>*>(file + queues.sends);
  SayReady();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  for (std::string line; std::getline(std::cin, line);) {
    const uint32_t position = be32toh(*record);
    const auto& wqe = blocks[position] = blocks[position - 1];
    *record = htobe32(position + 1);
    for (std::byte* doorbells : FindMappings("model-doorbells"))
      *reinterpret_cast<volatile uint64_t*>(doorbells + queues.doorbell) = wqe[0];
    std::cout << position << '\n';
  }
}

}  // namespace freeflow::test
