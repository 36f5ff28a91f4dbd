#include "ffl/cm/channel_file.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <memory>

#include "ffl/cm/commands.h"
#include "ffl/runtime/container.h"

namespace freeflow::ffl {
namespace {

struct Channel {
  std::shared_ptr<CmLink> link;
  ChannelHandle handle;
  uint64_t serial;  // a descriptor's number can come back
};

struct Channels {
  std::shared_ptr<CmLink> newest_link;
  std::map<int, Channel> by_descriptor;
  uint64_t last_serial = 0;
};

Mutex mutex;                   // over all of RDMA-CM, and held across calls to the router
Channels* channels = nullptr;  // never destroyed: other threads may run on during exit

// The caller holds `mutex` for these.
Channel* FindChannel(int fd) {
  if (channels == nullptr) return nullptr;
  const auto found = channels->by_descriptor.find(fd);
  return found == channels->by_descriptor.end() ? nullptr : &found->second;
}

// A pod may have only some of the host's rails.
RailId FirstRail() {
  for (uint32_t i = 0; i < kMaxRails; ++i) {
    if (HasDevice(RailId{i})) return RailId{i};
  }
  return {};
}

int Greet(CmLink& link) {
  const RailId rail = FirstRail();
  const abi::Reply reply = link.attachment.Greet(ContainerFolder(), rail);
  if (reply.error != 0) return reply.error;
  link.guid = reply.address.NodeGuid(rail);
  return link.attachment.Watch();
}

// Returns the descriptor, or minus the error.
int AddChannel(const std::shared_ptr<CmLink>& link) {
  const std::scoped_lock inside(link->attachment.gate);
  const ChannelHandle handle{++link->last_handle};
  std::array<int, 2> ends{};
  if (const int error = link->router.OpenChannel(handle, ends)) return -error;
  const auto [fd, writing_end] = ends;
  if (!SetKind(fd, DescriptorKind::kCmChannel)) {
    Syscall(SYS_close, writing_end);
    Syscall(SYS_close, fd);
    link->router.Call(abi::DestroyChannel{handle});
    return -EMFILE;
  }
  const std::scoped_lock lock(link->ends_mutex);
  link->writing_ends[handle].Adopt(writing_end);
  if (link->ended) link->writing_ends.clear();
  link->descriptors[handle] = fd;
  channels->by_descriptor[fd] = {link, handle, ++channels->last_serial};
  return fd;
}

// Runs a command that does not wait. EACCES in a forked child, as from the kernel.
int Run(int fd, std::span<const std::byte> command, uint64_t serial = 0) {
  const std::scoped_lock lock(mutex);
  const Channel* channel = FindChannel(fd);
  if (serial != 0 && (channel == nullptr || channel->serial != serial)) return EBADF;
  if (channel == nullptr) return EACCES;
  const std::scoped_lock inside(channel->link->attachment.gate);
  return RunCmCommand(*channel->link, channel->handle, command);
}

uint64_t SerialOf(int fd) {
  const std::scoped_lock lock(mutex);
  const Channel* channel = FindChannel(fd);
  return channel == nullptr ? 0 : channel->serial;
}

// libc's recv() gives this what write() has: O_NONBLOCK, restarts, and thread cancellation. So
// nothing may be held across it.
int AwaitEvent(int fd, std::span<const std::byte> command) {
  const uint64_t serial = SerialOf(fd);
  if (serial == 0) return EACCES;
  for (;;) {
    char byte = 0;
    if (recv(fd, &byte, 1, MSG_PEEK) < 0 && (errno == EAGAIN || errno == EINTR)) return errno;
    const int error = Run(fd, command, serial);
    if (error == EBADF) {
      // Another thread has closed the channel. The kernel would leave this one waiting, and
      // programs close it on their way out, with a thread that treats any error as fatal.
      pause();
      return EINTR;
    }
    if (error != EAGAIN) return error;
  }
}

}  // namespace

bool IsCmPath(const char* path) {
  return path != nullptr && path[0] == '/' && std::strcmp(path, "/dev/infiniband/rdma_cm") == 0 &&
         InContainer();
}

int OpenCmChannel(int flags) {
  const std::scoped_lock lock(mutex);
  if (channels == nullptr) channels = new Channels;
  int fd = channels->newest_link ? AddChannel(channels->newest_link) : -EIO;
  if (fd == -EIO) {
    const auto link = std::make_shared<CmLink>();
    if (const int error = Greet(*link)) return -error;
    channels->newest_link = link;
    fd = AddChannel(link);
  }
  if (fd >= 0 && (flags & O_CLOEXEC) == 0) Syscall(SYS_fcntl, fd, F_SETFD, 0);
  if (fd >= 0 && (flags & O_NONBLOCK) != 0) Syscall(SYS_fcntl, fd, F_SETFL, O_NONBLOCK);
  return fd;
}

int WriteToCmChannel(int fd, std::span<const std::byte> command) {
  return AsksForCmEvent(command) ? AwaitEvent(fd, command) : Run(fd, command);
}

void ReleaseCmChannel(int fd) {
  const std::scoped_lock lock(mutex);
  const Channel* channel = FindChannel(fd);
  if (channel == nullptr) return;
  CmLink& link = *channel->link;
  {
    const std::scoped_lock inside(link.attachment.gate);
    link.router.Call(abi::DestroyChannel{channel->handle});
    const std::scoped_lock ends_lock(link.ends_mutex);
    link.writing_ends.erase(channel->handle);
  }
  link.descriptors.erase(channel->handle);
  std::erase_if(link.ids, [&](const auto& id) { return id.second.channel == channel->handle; });
  std::erase_if(link.memberships,
                [&](const auto& membership) { return !link.ids.contains(membership.second.id); });
  channels->by_descriptor.erase(fd);
}

void DisownCmChannelsInChild() {
  mutex.Reset();
  channels = nullptr;
}

}  // namespace freeflow::ffl
