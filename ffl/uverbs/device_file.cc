#include "ffl/uverbs/device_file.h"

#include <cstring>
#include <map>
#include <memory>

#include "ffl/cm/channel_file.h"
#include "ffl/device/context.h"
#include "ffl/runtime/container.h"
#include "ffl/uverbs/provider_stub.h"
#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {
namespace {

using Devices = std::map<int, std::shared_ptr<Context>>;

Mutex mutex;
Devices* devices = nullptr;  // never destroyed: other threads may run on during exit

// The caller holds `mutex`.
Devices& OpenDevices() {
  if (devices == nullptr) devices = new Devices;
  return *devices;
}

Devices CopyOfOpenDevices() {
  const std::scoped_lock lock(mutex);
  return OpenDevices();
}

}  // namespace

bool IsDevicePath(const char* path) {
  return path != nullptr && path[0] == '/' && std::strcmp(path, "/dev/infiniband/uverbs0") == 0 &&
         InContainer();
}

int OpenDevice(int flags) {
  const int fd = CreateStubFile((flags & O_CLOEXEC) != 0);
  if (fd < 0) return fd;
  // If opening fails, libibverbs waits five seconds for udev and then loses the error. So the error
  // is kept for the first command.
  auto context = std::make_shared<Context>();
  context->open_error = context->Open(ContainerFolder());
  const std::scoped_lock lock(mutex);
  if (!SetKind(fd, DescriptorKind::kDevice)) {
    Syscall(SYS_close, fd);
    return -EMFILE;
  }
  OpenDevices()[fd] = std::move(context);
  return fd;
}

int WriteToDevice(int fd, std::span<const std::byte> command) {
  std::unique_lock lock(mutex);
  const auto found = OpenDevices().find(fd);
  if (found == OpenDevices().end()) return EACCES;  // it is the parent's
  const std::shared_ptr<Context> context = found->second;
  lock.unlock();
  return context->open_error != 0 ? context->open_error : Dispatch(*context, command);
}

void ReleaseDescriptor(int fd) {
  const DescriptorKind kind = KindOf(fd);
  SetKind(fd, DescriptorKind::kOther);
  if (kind == DescriptorKind::kCmChannel) return ReleaseCmChannel(fd);
  if (kind == DescriptorKind::kChannel) {
    for (const auto& [device, context] : CopyOfOpenDevices()) {
      if (CloseChannel(*context, fd)) return;
    }
    return;
  }
  std::unique_lock lock(mutex);
  const auto closed = OpenDevices().extract(fd);
  lock.unlock();  // before the context waits for the router
}

void DisownDevicesInChild() {
  mutex.Reset();
  devices = nullptr;
}

}  // namespace freeflow::ffl
