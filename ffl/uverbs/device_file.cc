#include "ffl/uverbs/device_file.h"

#include <cstring>
#include <map>
#include <memory>

#include "ffl/cm/channel_file.h"
#include "ffl/device/context.h"
#include "ffl/device/unused_notice.h"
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

// Null if the descriptor is the parent's.
std::shared_ptr<Context> FindContext(int fd) {
  const std::scoped_lock lock(mutex);
  const auto found = OpenDevices().find(fd);
  return found == OpenDevices().end() ? nullptr : found->second;
}

[[gnu::destructor]] void OnExit() {
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock || devices == nullptr) return;
  for (const auto& [fd, context] : *devices) NoteUseOf(*context);
  SayIfUnused();
}

}  // namespace

std::optional<RailId> RailOfPath(const char* path) {
  constexpr std::string_view kPrefix = "/dev/infiniband/uverbs";
  if (path == nullptr || std::strncmp(path, kPrefix.data(), kPrefix.size()) != 0 || !InContainer())
    return std::nullopt;
  for (uint32_t rail = 0; rail < kMaxRails; ++rail) {
    if (std::to_string(rail) == path + kPrefix.size())
      return rail == 0 || HasDevice(RailId{rail}) ? std::optional(RailId{rail}) : std::nullopt;
  }
  return std::nullopt;
}

int OpenDevice(RailId rail, int flags) {
  const int fd = CreateStubFile(rail, (flags & O_CLOEXEC) != 0);
  if (fd < 0) return fd;
  // If opening fails, libibverbs waits five seconds for udev and then loses the error. So the error
  // is kept for the first command.
  auto context = std::make_shared<Context>();
  context->open_error =
      RunVerb("ibv_open_device", [&] { return context->Open(ContainerFolder(), rail); });
  const std::scoped_lock lock(mutex);
  if (!SetKind(fd, DescriptorKind::kDevice)) {
    Syscall(SYS_close, fd);
    return -EMFILE;
  }
  OpenDevices()[fd] = std::move(context);
  return fd;
}

int WriteToDevice(int fd, std::span<const std::byte> command) {
  const std::shared_ptr<Context> context = FindContext(fd);
  if (!context) return EACCES;
  return context->open_error != 0 ? context->open_error : Dispatch(*context, command);
}

int RegisterDmaBuf(int fd, const ib_uverbs_reg_mr& request, int dma_buf,
                   ib_uverbs_reg_mr_resp& response) {
  const std::shared_ptr<Context> context = FindContext(fd);
  if (!context) return EACCES;
  return RunInside(*context, "ibv_reg_dmabuf_mr",
                   [&] { return AddRegion(*context, request, dma_buf, response); });
}

int ReregisterMemory(int fd, RegionHandle region, int flags, const ib_uverbs_reg_mr& changes,
                     ib_uverbs_reg_mr_resp& response) {
  const std::shared_ptr<Context> context = FindContext(fd);
  if (!context) return EACCES;
  return RunInside(*context, "ibv_rereg_mr",
                   [&] { return ReplaceRegion(*context, region, flags, changes, response); });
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
