// A role that does to its buffer what each line of input says, and answers with a number.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <string>

#include "backends/conformance/pattern.h"
#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kMessageBytes = (size_t{4} << 20) + 1;

ibv_wc_status MoveAll(const Peer& peer, ibv_wr_opcode opcode, size_t size) {
  ibv_wc_status status = IBV_WC_SUCCESS;
  for (size_t at = 0; at < size && status == IBV_WC_SUCCESS; at += kMessageBytes) {
    status = peer.endpoint.Do(Request(opcode, 0, peer.address + at, peer.key),
                              {peer.buffer.Entry(kGuard + at, std::min(size - at, kMessageBytes))});
  }
  return status;
}

int ScribbleInChild(std::span<std::byte> bytes) {
  const pid_t child = fork();
  if (child == 0) {
    for (size_t at = 0; at < bytes.size(); at += 16 * kPageBytes) bytes[at] = ~bytes[at];
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// Of physical pages. It needs root.
size_t CountRuns(std::span<const std::byte> bytes) {
  std::vector<uint64_t> entries(bytes.size() / kPageBytes);
  const auto first = static_cast<off_t>(reinterpret_cast<uintptr_t>(bytes.data()) / kPageBytes);
  const int pagemap = open("/proc/self/pagemap", O_RDONLY);
  Require(pread(pagemap, entries.data(), 8 * entries.size(), 8 * first) > 0, "reading the pagemap");
  close(pagemap);
  size_t runs = 1;
  for (size_t i = 1; i < entries.size(); ++i) runs += entries[i] != entries[i - 1] + 1;
  return runs;
}

}  // namespace

void Obey(size_t mebibytes) {
  Peer peer(mebibytes << 20);
  const std::span<std::byte> bytes = peer.buffer.Part(kGuard, mebibytes << 20);
  uint64_t seed = 0;
  const std::map<std::string, std::function<size_t()>> orders = {
      {"fill",
       [&] {
         FillPattern(bytes, seed);
         return 0;
       }},
      {"check", [&] { return !HasPattern(bytes, seed); }},
      {"write", [&] { return MoveAll(peer, IBV_WR_RDMA_WRITE, bytes.size()); }},
      {"read", [&] { return MoveAll(peer, IBV_WR_RDMA_READ, bytes.size()); }},
      {"flood",
       [&] {
         ibv_wc_status status = IBV_WC_SUCCESS;
         while ((status = MoveAll(peer, IBV_WR_RDMA_WRITE, bytes.size())) == IBV_WC_SUCCESS)
           usleep(20'000);
         return status;
       }},
      {"fork", [&] { return ScribbleInChild(bytes); }},
      {"page-out",
       [&] {
         const size_t lead = -reinterpret_cast<uintptr_t>(bytes.data()) % kPageBytes;
         return madvise(&bytes[lead], bytes.size() - kPageBytes, MADV_PAGEOUT);
       }},
      {"runs", [&] { return CountRuns(bytes); }}};
  SayReady();
  for (std::string order; std::cin >> order >> seed;)
    std::cout << std::to_string(orders.at(order)()) + "\n";
}

}  // namespace freeflow::test
