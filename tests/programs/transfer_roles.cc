// Roles that move data and check every byte.
#include <algorithm>
#include <cstring>

#include "backends/conformance/pattern.h"
#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

constexpr std::byte kGuardByte{0xa5};

std::vector<size_t> Sizes(size_t largest) {
  std::vector<size_t> sizes;
  for (size_t size = 0; size <= 130; ++size) sizes.push_back(size);
  for (size_t power = 256; power <= (size_t{1} << 24); power *= 2) {
    sizes.insert(sizes.end(), {power - 1, power, power + 1});
  }
  sizes.insert(sizes.end(), {100'000'007, largest});
  std::erase_if(sizes, [&](size_t size) { return size > largest; });
  return sizes;
}

bool MoveAndCheck(Peer& peer, bool requester, ibv_wr_opcode opcode, size_t size) {
  const bool holds_source = requester != (opcode == IBV_WR_RDMA_READ);
  const uint64_t seed = size * 8 + opcode;
  const std::span<std::byte> message = peer.buffer.Part(kGuard, size);
  const std::span<std::byte> after = peer.buffer.Part(kGuard + size, kGuard);
  std::ranges::fill(peer.buffer.Part(0, holds_source ? kGuard : kGuard + size), kGuardByte);
  std::ranges::fill(after, kGuardByte);
  if (holds_source) FillPattern(message, seed);
  peer.Meet();

  bool ok = true;
  if (requester) {
    ok = peer.endpoint.Do(Request(opcode, 0, peer.address, peer.key),
                          {peer.buffer.Entry(kGuard, size)}) == IBV_WC_SUCCESS;
  } else if (opcode == IBV_WR_SEND) {
    peer.endpoint.PostReceive(0, {peer.buffer.Entry(kGuard, size + kGuard)});
    const ibv_wc received = peer.endpoint.Await();
    ok = received.status == IBV_WC_SUCCESS && received.byte_len == size;
  }
  peer.Meet();
  return ok && HasPattern(message, seed) && std::ranges::count(after, kGuardByte) == kGuard &&
         std::ranges::count(peer.buffer.Part(0, kGuard), kGuardByte) == kGuard;
}

}  // namespace

void CheckEverySize(bool requester, size_t most) {
  Peer peer(most);
  SayReady();
  int wrong = 0;
  size_t largest = 0;
  for (const size_t size : Sizes(most)) {
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      if (MoveAndCheck(peer, requester, opcode, size)) continue;
      std::cerr << "opcode " << opcode << " went wrong at " << size << " bytes\n";
      ++wrong;
    }
    largest = size;
  }
  std::cout << "wrong=" << wrong << " largest=" << largest << '\n';
}

// Each end posts its one receive just before the datagram that makes the other answer.
void CheckAtomicsAndDatagrams(bool first, size_t rounds) {
  constexpr size_t kOut = 8192;
  constexpr size_t kIn = 16384;
  Peer peer(32768);
  SayReady();
  int wrong = 0;
  for (uint64_t i = 0; i < 100; ++i) {
    const uint64_t word = peer.address - kGuard;
    const ibv_send_wr request = i % 2 == 0
                                    ? Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, word, peer.key, 1)
                                    : Atomic(IBV_WR_ATOMIC_CMP_AND_SWP, word, peer.key, i, i + 1);
    wrong += peer.endpoint.Do(request, {peer.buffer.Entry(8, 8)}) != IBV_WC_SUCCESS ||
             std::memcmp(&peer.buffer.bytes[8], &i, 8) != 0;
  }
  const Owned<ibv_ah> address = peer.device.CreateAddress(peer.gid);
  const auto length_of = [](size_t turn) { return turn < 200 ? 4096 - turn * 19 : turn % 64; };
  const auto await_datagram = [&] {
    ibv_wc completion = peer.datagrams.Await();
    while (completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_SEND)
      completion = peer.datagrams.Await();
    return completion;
  };
  if (!first) peer.datagrams.PostReceive(0, {peer.buffer.Entry(kIn, 8192)});
  peer.Meet();
  for (size_t turn = 0; turn < rounds; ++turn) {
    const size_t length = length_of(turn);
    if (first == (turn % 2 == 0)) {
      FillPattern(peer.buffer.Part(kOut, length), turn);
      peer.datagrams.PostReceive(0, {peer.buffer.Entry(kIn, 8192)});
      peer.datagrams.Post(Datagram(address.get(), peer.datagram_qpn),
                          {peer.buffer.Entry(kOut, length)});
      continue;
    }
    const ibv_wc received = await_datagram();
    wrong += received.byte_len != kGrhBytes + length || received.src_qp != peer.datagram_qpn ||
             !HasPattern(peer.buffer.Part(kIn + kGrhBytes, length), turn) ||
             std::memcmp(&peer.buffer.bytes[kIn + 32], &peer.gid.raw[12], 4) != 0;
  }
  peer.Meet();
  std::cout << "wrong=" << wrong << " counter=" << std::to_integer<int>(peer.buffer.bytes[0])
            << '\n';
}

}  // namespace freeflow::test
