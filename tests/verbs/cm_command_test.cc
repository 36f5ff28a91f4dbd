// RDMA-CM's commands in the kernel's format, whose header cannot be included beside librdmacm's.
#include <fcntl.h>
#include <netinet/in.h>
#include <unistd.h>

// clang-format off: it needs the C library's addresses first
#include <rdma/rdma_user_cm.h>
// clang-format on

#include <cstring>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

// As librdmacm sends it.
template <typename Request, typename Response = char>
bool Command(int channel, uint32_t number, Request request, Response* response = {}) {
  if constexpr (requires { request.response; })
    request.response = reinterpret_cast<uintptr_t>(response);
  const struct {
    rdma_ucm_cmd_hdr header;
    Request request;
  } command{{number, sizeof request, sizeof *response}, request};
  return write(channel, &command, sizeof command) == sizeof command;
}

TEST(CmCommands, ThoseThatLibrdmacmUsesWhileItBelievesInAfIbAreAnswered) {
  const Device device;
  const int channel = open("/dev/infiniband/rdma_cm", O_RDWR);
  rdma_ucm_create_id_resp made{};
  ASSERT_TRUE(
      Command(channel, RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{.ps = RDMA_PS_TCP}, &made));
  sockaddr_in own{AF_INET};
  std::memcpy(&own.sin_addr, &device.gid.raw[12], sizeof own.sin_addr);
  const sockaddr_in peer{AF_INET, htons(7000), own.sin_addr};
  rdma_ucm_bind bind{made.id, sizeof own};
  std::memcpy(&bind.addr, &own, sizeof own);
  ASSERT_TRUE(Command(channel, RDMA_USER_CM_CMD_BIND, bind));
  rdma_ucm_resolve_addr resolve{.id = made.id, .timeout_ms = 10'000, .dst_size = sizeof peer};
  std::memcpy(&resolve.dst_addr, &peer, sizeof peer);
  ASSERT_TRUE(Command(channel, RDMA_USER_CM_CMD_RESOLVE_ADDR, resolve));
  rdma_ucm_event_resp event{};
  ASSERT_TRUE(Command(channel, RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{}, &event));
  ASSERT_EQ(event.event, 0) << "RDMA_CM_EVENT_ADDR_RESOLVED";

  rdma_ucm_query_addr_resp addresses{};
  ASSERT_TRUE(Command(channel, RDMA_USER_CM_CMD_QUERY,
                      rdma_ucm_query{0, made.id, RDMA_USER_CM_QUERY_ADDR}, &addresses));
  EXPECT_EQ(addresses.node_guid, device.Attributes().node_guid);
  EXPECT_EQ(addresses.dst_size, sizeof peer);
  EXPECT_EQ(std::memcmp(&addresses.dst_addr, &peer, sizeof peer), 0);
  ASSERT_TRUE(Command(channel, RDMA_USER_CM_CMD_QUERY,
                      rdma_ucm_query{0, made.id, RDMA_USER_CM_QUERY_GID}, &addresses));
  EXPECT_EQ(addresses.src_addr.ss_family, AF_IB);
  close(channel);
}

}  // namespace
}  // namespace freeflow::test
