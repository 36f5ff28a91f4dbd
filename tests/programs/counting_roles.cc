// Roles that move numbered messages for as long as they are asked to, and check that each arrives
// once, whole and in order.
#include <unistd.h>

#include <cstring>

#include "backends/conformance/pattern.h"
#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

constexpr uint8_t kAckTimeout = 17;  // with 7 retries, 4.3 s
constexpr size_t kSlotBytes = 150'000;
constexpr size_t kSlots = 8;
constexpr size_t kBufferBytes = (kSlots + 1) * kSlotBytes;

// The first slot is for the words of atomics.
size_t OffsetOf(uint64_t number) { return (1 + number % kSlots) * kSlotBytes; }
size_t LengthOf(uint64_t number) {
  return 1 + PatternWord(0, number) % (number % 4 == 0 ? kSlotBytes : 200);
}

void Report(ibv_wc_status status, uint64_t messages, uint64_t wrong) {
  std::cout << "status=" << status << " messages=" << messages << " wrong=" << wrong << '\n';
}

// At once, since the program may be killed before its report.
bool Announce(bool is_wrong, uint64_t number) {
  if (is_wrong) std::cout << "WRONG " + std::to_string(number) + "\n";
  return is_wrong;
}

// Each line of input gets the count as its answer. False at the end of the input.
bool Attend(uint64_t count) {
  char letter = 0;
  if (!IsReadable(STDIN_FILENO, {})) return true;
  if (read(STDIN_FILENO, &letter, 1) != 1) return false;
  std::cout << "at " + std::to_string(count) + "\n";
  return true;
}

}  // namespace

// An atomic follows each message, and counts them at the other end.
void CountOut(uint64_t seed) {
  Peer peer(kBufferBytes, kAckTimeout);
  SayReady();
  uint64_t posted = 0;
  uint64_t done = 0;
  uint64_t wrong = 0;
  for (bool more = true; more || done != posted; more = more && Attend(done)) {
    for (; more && posted - done < kSlots; ++posted) {
      FillPattern(peer.buffer.Part(OffsetOf(posted), LengthOf(posted)), seed << 24 | posted);
      ibv_send_wr send = Request(IBV_WR_SEND);
      send.send_flags = 0;
      peer.endpoint.Post(send, {peer.buffer.Entry(OffsetOf(posted), LengthOf(posted))});
      peer.endpoint.Post(Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, peer.address - kGuard, peer.key, 1),
                         {peer.buffer.Entry(8 * (posted % kSlots), 8)});
    }
    if (const ibv_wc_status status = peer.endpoint.Await().status; status != IBV_WC_SUCCESS) {
      Report(status, done, wrong);
      return;
    }
    wrong += Announce(std::memcmp(&peer.buffer.bytes[8 * (done % kSlots)], &done, 8) != 0, done);
    ++done;
  }
  Report(peer.endpoint.Do(Request(IBV_WR_SEND)), done, wrong);
}

// An empty message is the last.
void CountIn(uint64_t seed) {
  Peer peer(kBufferBytes, kAckTimeout);
  const auto post = [&](uint64_t number) {
    peer.endpoint.PostReceive(number, {peer.buffer.Entry(OffsetOf(number), kSlotBytes)});
  };
  for (uint64_t number = 0; number < kSlots; ++number) post(number);
  SayReady();
  uint64_t wrong = 0;
  for (uint64_t number = 0;; ++number) {
    const ibv_wc received = peer.endpoint.Await();
    if (received.status != IBV_WC_SUCCESS || received.byte_len == 0) {
      Report(received.status, number, wrong);
      break;
    }
    wrong += Announce(
        received.byte_len != LengthOf(number) ||
            !HasPattern(peer.buffer.Part(OffsetOf(number), LengthOf(number)), seed << 24 | number),
        number);
    post(number + kSlots);
  }
}

}  // namespace freeflow::test
