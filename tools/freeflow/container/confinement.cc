#include "tools/freeflow/container/confinement.h"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <seccomp.h>

#include <cerrno>
#include <memory>

#include "ffo/base/os/system_failure.h"

namespace freeflow::cli {

Result<> DenyDeviceCommands() {
  const std::unique_ptr<void, decltype(&seccomp_release)> filter(seccomp_init(SCMP_ACT_ALLOW),
                                                                 seccomp_release);
  // The kernel ignores the upper half of an ioctl's number. libibverbs tries this one on the
  // virtual device too, and goes on only after ENOTTY.
  const scmp_arg_cmp command{1, SCMP_CMP_MASKED_EQ, UINT32_MAX, RDMA_VERBS_IOCTL};
  int error = seccomp_arch_add(filter.get(), SCMP_ARCH_X86);
  if (error == 0) error = seccomp_arch_add(filter.get(), SCMP_ARCH_X32);
  // Programs keep their setuid bits, and their speculation.
  if (error == 0) error = seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_NNP, 0);
  if (error == 0) error = seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_SSB, 1);
  if (error == 0)
    error =
        seccomp_rule_add_array(filter.get(), SCMP_ACT_ERRNO(ENOTTY), SCMP_SYS(ioctl), 1, &command);
  if (error == 0) error = seccomp_load(filter.get());
  if (error != 0) return os::SystemFailure("cannot install a seccomp filter", -error);
  return {};
}

}  // namespace freeflow::cli
