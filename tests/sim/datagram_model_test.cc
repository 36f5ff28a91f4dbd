// Random datagrams and memberships among two tenants that have the same addresses. The model says
// who gets each datagram.
#include <cstring>
#include <deque>
#include <random>

#include "tests/seeds.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

constexpr Gid kGroup = Gid::FromIpv4(0xef000001);
constexpr uint32_t kHeaderBytes = 40;
constexpr uint32_t kRoomBytes = 2000;

struct Station : Party {
  Station(Cluster& cluster, uint32_t node, uint32_t number, TenantId of, uint32_t qkey)
      : Party(cluster, node, number, of) {
    attributes.qkey = qkey;
    qp = CreateUdQp();
  }

  Region outbox = Register(kBytes);
  bool member = false;
  bool has_receive = false;
};

// Returns how many stations got the datagram.
int SendOne(Cluster& cluster, std::deque<Station>& stations, std::mt19937_64& random) {
  Station& from = stations[random() % stations.size()];
  const Station& aim = stations[random() % stations.size()];
  const bool multicast = random() % 3 == 0;
  const uint32_t qkey = random() % 2;
  const uint32_t length = random() % (kRoomBytes + 100);
  const uint64_t pattern = random();
  FillPattern(from.outbox.Bytes(0, length), pattern);
  from.SendDatagram(from.qp, multicast ? kGroup : aim.address,
                    multicast ? VirtualQpn{0xffffff} : aim.qp.qpn, qkey,
                    from.outbox.Entry(0, length));
  cluster.RunFor(std::chrono::milliseconds(1));
  int copies = 0;
  for (Station& station : stations) {
    const bool due = (multicast ? station.member : &station == &aim) &&
                     station.tenant == from.tenant && station.attributes.qkey == qkey &&
                     station.has_receive && length <= kRoomBytes;
    const std::optional<abi::WorkCompletion> received = station.cq.Poll();
    EXPECT_EQ(received.has_value(), due);
    if (!received) continue;
    ++copies;
    station.has_receive = false;
    EXPECT_EQ(received->source_qpn, from.qp.qpn);
    EXPECT_EQ(received->length, kHeaderBytes + length);
    EXPECT_EQ(std::memcmp(station.region.memory.data + 32, &from.address.bytes[12], 4), 0);
    EXPECT_TRUE(HasPattern(station.region.Bytes(kHeaderBytes, length), pattern));
  }
  return copies;
}

TEST(Datagrams, ABurstWaitsForRoomAtTheNic) {
  Cluster cluster(2, 1, FakeNics(1));
  Station from(cluster, 0, 1, TenantId{1}, 0);
  Station to(cluster, 1, 2, TenantId{1}, 0);
  for (uint32_t length = 0; length < 16; ++length) {
    to.PostReceive(to.qp, 0, {to.region.Entry(0, kRoomBytes)});
    from.SendDatagram(from.qp, to.address, to.qp.qpn, 0, from.outbox.Entry(0, length));
  }
  for (uint32_t length = 0; length < 16; ++length)
    EXPECT_EQ(to.AwaitCompletion(to.cq).length, kHeaderBytes + length);
}

TEST(DatagramModel, Holds) {
  int copies = 0;
  const bool all = ForEachSeed(30, [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    Cluster cluster(3, seed, FakeNics(seed));
    std::deque<Station> stations;
    for (uint32_t i = 0; i < 8; ++i)
      stations.emplace_back(cluster, i % 3, 1 + i / 2, TenantId{1 + i % 2}, random() % 2);
    for (int step = 0; step < 1000 && !HasFailure(); ++step) {
      Station& station = stations[random() % stations.size()];
      if (random() % 4 == 0) {
        const bool join = random() % 2 == 0;
        const abi::Reply reply = join ? station.Call(abi::JoinGroup{station.qp.handle, kGroup})
                                      : station.Call(abi::LeaveGroup{station.qp.handle, kGroup});
        EXPECT_EQ(reply.error, join || station.member ? 0 : EINVAL);
        station.member = join;
      } else if (!std::exchange(station.has_receive, true)) {
        station.PostReceive(station.qp, 0, {station.region.Entry(0, kHeaderBytes + kRoomBytes)});
      }
      copies += SendOne(cluster, stations, random);
    }
  });
  EXPECT_TRUE(!all || copies > 1000) << copies;
}

}  // namespace
}  // namespace freeflow::test
