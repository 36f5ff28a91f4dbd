// What a container can do with a device's descriptor, against the real kernel.
#include "tools/freeflow/container/confinement.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/verbs/device/attributes.h"
#include "backends/verbs/device/owned.h"
#include "backends/verbs/device/sealed_device.h"
#include "ffo/base/os/packet_socket.h"
#include "ffr/keeper/keeper.h"

namespace freeflow {
namespace {

using verbs::Owned;

// Returns the errno value that `call` leaves in another process, or 0.
int ErrorInChild(bool is_confined, const std::function<int64_t()>& call) {
  const pid_t child = fork();
  if (child == 0) {
    if (is_confined && !cli::DenyDeviceCommands()) _exit(255);
    _exit(call() < 0 ? errno : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

class Confinement : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(sealed_); }

  // With no argument, a command that reaches the driver fails with EFAULT.
  void ExpectDeniedOnlyIfConfined(const std::function<int64_t()>& command) {
    EXPECT_EQ(ErrorInChild(false, command), EFAULT);
    EXPECT_EQ(ErrorInChild(true, command), ENOTTY);
  }

  // After the keeper has been given the device, and perhaps told to drop it, its router dies.
  bool QpOutlastsRouter(bool is_dropped) {
    const Owned<ibv_pd> pd(ibv_alloc_pd(sealed_.get()));
    const Owned<ibv_cq> cq(ibv_create_cq(sealed_.get(), 1, nullptr, nullptr, 0));
    ibv_qp_init_attr creation{
        .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    const Owned<ibv_qp> qp(ibv_create_qp(pd.get(), &creation));
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    const uint64_t id = 1;
    EXPECT_TRUE(
        os::SendPacket(ends[0], std::as_bytes(std::span(&id, 1)), std::array{sealed_->cmd_fd}));
    EXPECT_TRUE(!is_dropped || os::SendPacket(ends[0], std::as_bytes(std::span(&id, 1))));
    close(ends[0]);
    EXPECT_EQ(ErrorInChild(false, [&] { return router::RunKeeper(ends[1], RDMA_DRIVER_RXE), 0; }),
              0);
    close(ends[1]);
    ibv_qp_attr attributes{};
    return ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &creation) == 0;
  }

  const std::string name_ = std::string(std::getenv("TEST_NIC")).substr(sizeof "rxe");
  const Owned<ibv_context> sealed_{verbs::OpenSealedDevice(name_)};
};

TEST_F(Confinement, DeniesTheIoctl) {
  ExpectDeniedOnlyIfConfined(
      [&] { return syscall(SYS_ioctl, sealed_->cmd_fd, RDMA_VERBS_IOCTL, 0); });
}

TEST_F(Confinement, DeniesItWithBitsThatTheKernelIgnores) {
  ExpectDeniedOnlyIfConfined(
      [&] { return syscall(SYS_ioctl, sealed_->cmd_fd, uint64_t{1} << 40 | RDMA_VERBS_IOCTL, 0); });
}

TEST_F(Confinement, DeniesItAsA32BitSystemCall) {
  ExpectDeniedOnlyIfConfined([&] {
    int result = 54;  // ioctl
    asm volatile("int $0x80"
                 : "+a"(result)
                 : "b"(sealed_->cmd_fd), "c"(RDMA_VERBS_IOCTL), "d"(0)
                 : "memory", "r8", "r9", "r10", "r11");
    errno = -result;
    return result;
  });
}

TEST_F(Confinement, TheKernelTakesNoWriteFromAnotherProcess) {
  const auto command = [&] { return write(sealed_->cmd_fd, "", 1); };
  EXPECT_EQ(command() < 0 ? errno : 0, EINVAL);
  EXPECT_EQ(ErrorInChild(true, command), EACCES);
}

TEST_F(Confinement, OnlyADescriptorThatIsNotSealedCanBeOpenedAnew) {
  const Owned<ibv_context> plain(verbs::OpenDevice(name_));
  for (const auto& [fd, error] : {std::pair(plain->cmd_fd, 0), {sealed_->cmd_fd, EACCES}}) {
    const std::string path = "/proc/self/fd/" + std::to_string(fd);
    EXPECT_EQ(ErrorInChild(true, [&] { return open(path.c_str(), O_RDWR); }), error);
  }
}

TEST_F(Confinement, TheKeeperDestroysTheQpsOfADeadRouter) { EXPECT_FALSE(QpOutlastsRouter(false)); }

TEST_F(Confinement, TheKeeperLeavesADeviceThatItHasDropped) { EXPECT_TRUE(QpOutlastsRouter(true)); }

}  // namespace
}  // namespace freeflow
