#include "tests/mlx5/card/device_files.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/mlx5/card/command.h"
#include "tests/mlx5/card/dma_buf.h"

namespace freeflow::model {
namespace {

struct File {
  Context* context = nullptr;
  std::shared_ptr<EventFile> events;
};

// Every read and write of the process looks here, so that takes no lock.
std::array<std::atomic<File*>, 65536> files;
ibv_context_ops provider;

// It outlives the process's static objects, as its thread does.
Engine& TheEngine() {
  static auto* engine = new Engine(std::getenv("MODEL_FABRIC"));
  return *engine;
}

File* FileOf(int descriptor) {
  return static_cast<size_t>(descriptor) < files.size() ? files[descriptor].load() : nullptr;
}

std::shared_ptr<EventFile> MakeEventFile(size_t record_bytes) {
  const int descriptor = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  auto events = std::make_shared<EventFile>(descriptor, record_bytes);
  files.at(descriptor) = new File{.events = events};
  return events;
}

std::shared_ptr<EventFile> FindEventFile(int descriptor) {
  const File* file = FileOf(descriptor);
  return file == nullptr ? nullptr : file->events;
}

const Handlers& AllHandlers() {
  static const Handlers* all = [] {
    auto* handlers = new Handlers(DeviceHandlers());
    handlers->merge(ObjectHandlers());
    handlers->merge(QpHandlers());
    return handlers;
  }();
  return *all;
}

int Execute(Context& context, std::span<const std::byte> bytes) {
  std::unique_lock lock(TheEngine().mutex());
  TheEngine().Refresh();
  Command command{TheEngine(), context, lock, bytes, {}, MakeEventFile, FindEventFile};
  const auto header = command.Read<ib_uverbs_cmd_hdr>();
  if ((header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0) {
    const auto extension = command.Read<ib_uverbs_ex_cmd_hdr>();
    command.output = {PointerTo<std::byte>(extension.response),
                      size_t{8} * (header.out_words + extension.provider_out_words)};
  } else if (header.out_words != 0) {
    command.output = {PointerTo<std::byte>(Command(command).Read<uint64_t>()),
                      size_t{4} * header.out_words};
  }
  const CardState& card = context.card->state();
  if (card.dead) return EIO;
  if (const auto error = card.errors.find(header.command); error != card.errors.end())
    return error->second;
  if (card.delays_ms.contains(header.command)) {
    const std::chrono::milliseconds delay(card.delays_ms.at(header.command));
    lock.unlock();
    std::this_thread::sleep_for(delay);
    lock.lock();
  }
  const auto handler = AllHandlers().find(header.command);
  return handler == AllHandlers().end() ? EOPNOTSUPP : handler->second(command);
}

// The benchmark leaves this out of its count, by name.
[[gnu::noinline]] int AfterDoorbell(const ibv_context* context, int result) {
  const std::scoped_lock lock(TheEngine().mutex());
  TheEngine().ReadDoorbells(*FileOf(context->cmd_fd)->context);
  return result;
}

}  // namespace

int OpenDevice(const char* name) {
  std::error_code error;
  const auto card = std::filesystem::read_symlink(
      std::filesystem::path(std::getenv("SYSFS_PATH")) / "class/infiniband_verbs" / name / "card",
      error);
  errno = ENOENT;
  // libibverbs wants a character device.
  const int descriptor = error ? -1 : open("/dev/zero", O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return descriptor;
  const std::scoped_lock lock(TheEngine().mutex());
  files.at(descriptor) = new File{&TheEngine().Open(card)};
  return descriptor;
}

std::optional<ssize_t> WriteCommand(int descriptor, std::span<const std::byte> bytes) {
  const File* file = FileOf(descriptor);
  if (file == nullptr || file->context == nullptr) return std::nullopt;
  const int error = Execute(*file->context, bytes);
  if (error == 0) return std::ssize(bytes);
  errno = error;
  return -1;
}

std::optional<int> Ioctl(int descriptor, void* call) {
  const File* file = FileOf(descriptor);
  if (file == nullptr || file->context == nullptr) return std::nullopt;
  const std::scoped_lock lock(TheEngine().mutex());
  errno = RegisterDmaBuf(*file->context, *static_cast<ib_uverbs_ioctl_hdr*>(call));
  return errno == 0 ? 0 : -1;
}

std::optional<ssize_t> ReadEvent(int descriptor, std::span<std::byte> room) {
  const std::shared_ptr<EventFile> events = FindEventFile(descriptor);
  if (!events) return std::nullopt;
  // The count may include events of objects that have been destroyed since.
  for (eventfd_t one = 0; eventfd_read(descriptor, &one) == 0;) {
    const std::scoped_lock lock(TheEngine().mutex());
    if (events->records.empty()) continue;
    const size_t length = std::min(room.size(), events->record_bytes);
    std::memcpy(room.data(), &events->records.front(), length);
    ++events->reported[events->records.front().element];
    events->records.pop_front();
    return length;
  }
  return -1;
}

// The descriptor becomes a memfd, so that a process that is given it can map the same pages.
std::optional<void*> MapDoorbellPage(int descriptor, off_t offset) {
  const File* file = FileOf(descriptor);
  if (file == nullptr || file->context == nullptr) return std::nullopt;
  if (fcntl(descriptor, F_GET_SEALS) < 0) {
    const int pages = memfd_create("model-doorbells", MFD_CLOEXEC);
    if (ftruncate(pages, off_t{1} << 32) != 0) return MAP_FAILED;
    dup3(pages, descriptor, O_CLOEXEC);
    close(pages);
  }
  auto* page = PointerTo<void>(
      syscall(SYS_mmap, nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset));
  const std::scoped_lock lock(TheEngine().mutex());
  file->context->doorbell_pages.push_back(static_cast<uint64_t*>(page));
  return page;
}

void Forget(int descriptor) {
  if (FileOf(descriptor) == nullptr) return;
  const std::unique_ptr<File> file(files[descriptor].exchange(nullptr));
  const std::scoped_lock lock(TheEngine().mutex());
  if (file->events) file->events->descriptor = -1;
  if (file->context != nullptr) TheEngine().Close(*file->context);
}

void PollDoorbells(const ibv_context* context) {
  const std::scoped_lock lock(TheEngine().mutex());
  FileOf(context->cmd_fd)->context->is_polled = true;
}

void WatchDoorbells(ibv_context* context) {
  if (FileOf(context->cmd_fd) == nullptr) return;
  provider = context->ops;
  context->ops.post_send = [](ibv_qp* qp, ibv_send_wr* work, ibv_send_wr** bad) {
    return AfterDoorbell(qp->context, provider.post_send(qp, work, bad));
  };
  context->ops.req_notify_cq = [](ibv_cq* cq, int solicited) {
    return AfterDoorbell(cq->context, provider.req_notify_cq(cq, solicited));
  };
}

}  // namespace freeflow::model
