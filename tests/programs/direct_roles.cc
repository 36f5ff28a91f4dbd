// Roles that misuse what the direct path has mapped, or suffer that.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>

#include "backends/conformance/pattern.h"
#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

constexpr size_t kBytes = 300'000;
constexpr size_t kPage = 4096;

// Second mappings of FreeFlow's files, which the library knows nothing of. They leave out the pages
// that the process has registered itself, since those are among its ordinary memory.
std::vector<std::span<std::byte>> CopyMappings(const Peer& peer) {
  struct Line {
    uintptr_t start = 0;
    uintptr_t end = 0;
    uint64_t inode = 0;
  };
  std::vector<Line> lines;
  uint64_t own_pages = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string text; std::getline(maps, text);) {
    if (text.find("memfd:freeflow-") == std::string::npos) continue;
    Line line;
    char dash = 0;
    std::string rights;
    std::string skipped;
    std::istringstream(text) >> std::hex >> line.start >> dash >> line.end >> rights >> skipped >>
        skipped >> std::dec >> line.inode;
    if (rights != "rw-s") continue;
    lines.push_back(line);
    if (peer.buffer.Address(0) - line.start < line.end - line.start) own_pages = line.inode;
  }
  std::vector<std::span<std::byte>> copies;
  for (const Line& line : lines) {
    if (line.inode == own_pages) continue;
    void* start = reinterpret_cast<void*>(line.start);  // NOLINT(performance-no-int-to-ptr)
    void* copy = mremap(start, 0, line.end - line.start, MREMAP_MAYMOVE);
    Require(copy != MAP_FAILED, "copying a mapping");
    copies.emplace_back(static_cast<std::byte*>(copy), line.end - line.start);
  }
  return copies;
}

// Those that exist. Most of each file is a hole.
std::vector<std::span<std::byte>> ListPages(const std::vector<std::span<std::byte>>& mappings) {
  std::vector<std::span<std::byte>> pages;
  for (const std::span<std::byte> mapping : mappings) {
    std::vector<unsigned char> present(mapping.size() / kPage);
    Require(mincore(mapping.data(), mapping.size(), present.data()) == 0, "mincore");
    for (size_t i = 0; i < present.size(); ++i) {
      if (present[i] & 1) pages.push_back(mapping.subspan(i * kPage, kPage));
    }
  }
  return pages;
}

void WriteUntilDirect(const Peer& peer) {
  for (int i = 0; i < 1000; ++i) {
    Require(peer.endpoint.Do(Request(IBV_WR_RDMA_WRITE, 0, peer.address, peer.key),
                             {peer.buffer.Entry(0, 8)}) == IBV_WC_SUCCESS,
            "writing");
  }
}

}  // namespace

// Fills its rings, its export and its peer's files with words that often pass for counts and
// places.
void ScribbleOnAll(uint64_t seed) {
  const Peer peer(kBytes);
  for (uint32_t i = 0; i < kDepth / 2; ++i)
    peer.endpoint.PostReceive(0, {peer.buffer.Entry(0, 64)});
  SayReady();
  std::cin.ignore(2);
  WriteUntilDirect(peer);  // only now is the other end surely connected
  const auto pages = ListPages(CopyMappings(peer));
  for (uint32_t round = 0; round < 400; ++round) {
    for (const std::span<std::byte> page : pages) {
      std::array<uint32_t, kPage / 4> words{};
      FillPattern(std::as_writable_bytes(std::span(words)),
                  seed + round + (page.data() - pages[0].data()));
      for (size_t i = 0; const uint32_t word : words) {
        // At first most words stay, so that the damage gets past the first check.
        uint32_t& target = reinterpret_cast<uint32_t*>(page.data())[i++];
        if (word % 400 <= round)
          target = word % 3 == 0 ? word : word % 3 == 1 ? word % 70 : word & 0xff000;
      }
    }
  }
  std::cout << "pages=" << pages.size() << '\n';
  _exit(0);  // its own library may be the worse for it
}

// For each line of input, it marks the start of each page that its peer's buffer may be in.
void KeepMappings() {
  const Peer peer(kBytes);
  peer.Meet();
  WriteUntilDirect(peer);
  const auto pages = ListPages(CopyMappings(peer));
  std::vector<std::byte*> marks;
  for (const std::span<std::byte> page : pages) {
    if (std::ranges::count(page, std::byte{0x5a}) == kPage) marks.push_back(page.data());
  }
  SayReady();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  for (std::string line; std::getline(std::cin, line);) {
    for (std::byte* mark : marks) *mark = std::byte{1};
    std::cout << marks.size() << '\n';
  }
}

// For each line of input, it says how many bytes of its buffer have changed, and restores them.
void WatchBuffer() {
  Peer peer(kBytes);
  const auto watched = std::span(peer.buffer.bytes).subspan(kPage);
  std::ranges::fill(watched, std::byte{0x5a});
  peer.Meet();
  SayReady();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  for (std::string line; std::getline(std::cin, line);) {
    const auto changed = std::ssize(watched) - std::ranges::count(watched, std::byte{0x5a});
    if (changed != 0) std::ranges::fill(watched, std::byte{0x5a});
    std::cout << changed << '\n';
  }
}

// Sends, writes and receives until its input ends, whatever becomes of them.
void Persist() {
  Peer peer(kBytes);
  Endpoint first(peer.device);
  Endpoint second(peer.device);
  Connect(first, second);
  WriteUntilDirect(peer);
  SayReady();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  for (ibv_wc completion{}; !IsReadable(STDIN_FILENO, {});) {
    for (const Endpoint* endpoint : {&peer.endpoint, &first, &second}) {
      endpoint->PostReceive(0, {peer.buffer.Entry(0, 64)});
      endpoint->Post(Request(IBV_WR_SEND), {peer.buffer.Entry(0, 64)});
      if (endpoint == &peer.endpoint)
        endpoint->Post(Request(IBV_WR_RDMA_WRITE, 0, peer.address, peer.key),
                       {peer.buffer.Entry(0, kBytes)});
      ibv_req_notify_cq(endpoint->cq.get(), 0);
      for (int i = 0; i < 4; ++i) ibv_poll_cq(endpoint->cq.get(), 1, &completion);
    }
  }
  for (Endpoint* endpoint : {&peer.endpoint, &first, &second}) endpoint->qp.reset();
  peer.buffer.region.reset();
  _exit(0);  // malloc keeps a word in the buffer's first page, which a peer can spoil
}

}  // namespace freeflow::test
