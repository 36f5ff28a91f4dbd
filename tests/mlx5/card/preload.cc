// The calls by which libibverbs and the provider would reach the kernel. MODEL_FABRIC names the
// fabric's folder, and SYSFS_PATH the cards of this host.
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string_view>

#include "tests/mlx5/card/device_files.h"
#include "tests/mlx5/card/pins.h"

namespace {

namespace model = freeflow::model;

constexpr std::string_view kDevices = "/dev/infiniband/";

}  // namespace

// Their own names differ from glibc's, whose headers may define those inline.
extern "C" {
int ModelOpen(const char* path, int flags, mode_t mode) __asm__("open");
int ModelStat(const char* path, struct stat* status) __asm__("stat");
int ModelSocket(int domain, int type, int protocol) __asm__("socket");
ssize_t ModelWrite(int descriptor, const void* bytes, size_t size) __asm__("write");
ssize_t ModelRead(int descriptor, void* room, size_t size) __asm__("read");
int ModelIoctl(int descriptor, unsigned long request, void* argument) __asm__("ioctl");
int ModelClose(int descriptor) __asm__("close");
int ModelGetrlimit(__rlimit_resource_t resource, rlimit* limit) __asm__("getrlimit");
void* ModelMmap(void* at, size_t size, int rights, int flags, int descriptor,
                off_t offset) __asm__("mmap");
int ModelMunmap(void* at, size_t size) __asm__("munmap");

int ModelOpen(const char* path, int flags, mode_t mode) {
  return std::string_view(path).starts_with(kDevices) ? model::OpenDevice(path + kDevices.size())
                                                      : openat(AT_FDCWD, path, flags, mode);
}

int ModelStat(const char* path, struct stat* status) {
  return fstatat(AT_FDCWD, std::string_view(path).starts_with(kDevices) ? "/dev/zero" : path,
                 status, 0);
}

// Otherwise libibverbs would list the machine's own devices.
int ModelSocket(int domain, int type, int protocol) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
    return static_cast<int>(syscall(SYS_socket, domain, type, protocol));
  errno = EPROTONOSUPPORT;
  return -1;
}

ssize_t ModelWrite(int descriptor, const void* bytes, size_t size) {
  const auto result = model::WriteCommand(descriptor, {static_cast<const std::byte*>(bytes), size});
  return result ? *result : syscall(SYS_write, descriptor, bytes, size);
}

ssize_t ModelRead(int descriptor, void* room, size_t size) {
  const auto result = model::ReadEvent(descriptor, {static_cast<std::byte*>(room), size});
  return result ? *result : syscall(SYS_read, descriptor, room, size);
}

int ModelIoctl(int descriptor, unsigned long request, void* argument) {
  const auto result =
      request == RDMA_VERBS_IOCTL ? model::Ioctl(descriptor, argument) : std::nullopt;
  return result ? *result : static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
}

int ModelClose(int descriptor) {
  model::Forget(descriptor);
  return static_cast<int>(syscall(SYS_close, descriptor));
}

// The model locks no memory, so any user may run it. A sanitizer calls this before it is ready.
[[gnu::no_sanitize("address", "thread")]] int ModelGetrlimit(__rlimit_resource_t resource,
                                                             rlimit* limit) {
  if (resource != RLIMIT_MEMLOCK) return static_cast<int>(syscall(SYS_getrlimit, resource, limit));
  *limit = {RLIM_INFINITY, RLIM_INFINITY};
  return 0;
}

void* ModelMmap(void* at, size_t size, int rights, int flags, int descriptor, off_t offset) {
  if (const auto page = model::MapDoorbellPage(descriptor, offset)) return *page;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(syscall(SYS_mmap, at, size, rights, flags, descriptor, offset));
}

int ModelMunmap(void* at, size_t size) {
  return model::DeferUnmapping(at, size) ? 0 : static_cast<int>(syscall(SYS_munmap, at, size));
}

int mlx5dv_init_obj(mlx5dv_obj* objects, uint64_t kinds) {
  const auto next = reinterpret_cast<decltype(&mlx5dv_init_obj)>(
      dlvsym(RTLD_NEXT, "mlx5dv_init_obj", "MLX5_1.2"));
  if (kinds & MLX5DV_OBJ_QP) model::PollDoorbells(objects->qp.in->context);
  return next(objects, kinds);
}

ibv_context* ibv_open_device(ibv_device* device) {
  const auto next = reinterpret_cast<decltype(&ibv_open_device)>(
      dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1"));
  ibv_context* context = next(device);
  if (context != nullptr) model::WatchDoorbells(context);
  return context;
}
}
