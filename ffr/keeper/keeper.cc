#include "ffr/keeper/keeper.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <map>
#include <ranges>

#include "ffo/base/os/packet_socket.h"

namespace freeflow::router {
namespace {

ib_uverbs_attr Output(uint16_t id, std::span<std::byte> room) {
  return {.attr_id = id,
          .len = static_cast<uint16_t>(room.size()),
          .flags = UVERBS_ATTR_F_MANDATORY,
          .data = reinterpret_cast<uintptr_t>(room.data())};
}

// libibverbs can import a device, but not its QPs. The kernel refuses `write` from this process.
bool Command(int device, uint32_t driver, uint16_t object, uint16_t method,
             std::initializer_list<ib_uverbs_attr> attributes) {
  alignas(ib_uverbs_ioctl_hdr) std::array<std::byte, 128> call{};
  const size_t bytes = attributes.size() * sizeof(ib_uverbs_attr);
  const ib_uverbs_ioctl_hdr header{.length = static_cast<uint16_t>(sizeof header + bytes),
                                   .object_id = object,
                                   .method_id = method,
                                   .num_attrs = static_cast<uint16_t>(attributes.size()),
                                   .driver_id = driver};
  std::memcpy(call.data(), &header, sizeof header);
  std::memcpy(call.data() + sizeof header, attributes.begin(), bytes);
  return ioctl(device, RDMA_VERBS_IOCTL, call.data()) == 0;
}

void DestroyQps(int device, uint32_t driver) {
  for (bool has_destroyed = true; std::exchange(has_destroyed, false);) {
    std::array<uint32_t, 4096> handles{};
    uint32_t total = 0;
    Command(device, driver, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INFO_HANDLES,
            {{.attr_id = UVERBS_ATTR_INFO_OBJECT_ID,
              .len = 8,
              .flags = UVERBS_ATTR_F_MANDATORY,
              .data = UVERBS_OBJECT_QP},
             Output(UVERBS_ATTR_INFO_TOTAL_HANDLES, std::as_writable_bytes(std::span(&total, 1))),
             Output(UVERBS_ATTR_INFO_HANDLES_LIST, std::as_writable_bytes(std::span(handles)))});
    for (const uint32_t handle : handles | std::views::take(total)) {
      std::array<std::byte, 4> events{};
      has_destroyed |= Command(device, driver, UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY,
                               {{.attr_id = UVERBS_ATTR_DESTROY_QP_HANDLE,
                                 .flags = UVERBS_ATTR_F_MANDATORY,
                                 .data = handle},
                                Output(UVERBS_ATTR_DESTROY_QP_RESP, events)});
    }
  }
}

}  // namespace

bool Keeper::Start() {
  std::error_code ignored;  // the start then fails
  std::string program = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() /
                        "../libexec/freeflow/card-keeper";
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return false;
  socket_ = os::UniqueFd(ends[0]);
  const os::UniqueFd far(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, far.get(), STDIN_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDOUT_FILENO);
  const std::array<char*, 2> arguments = {program.data(), nullptr};
  pid_t started = 0;
  const int error =
      posix_spawn(&started, program.c_str(), &actions, nullptr, arguments.data(), &arguments[1]);
  posix_spawn_file_actions_destroy(&actions);
  return error == 0;
}

// A packet has an id, with the descriptors to keep under it or with none to drop them.
std::shared_ptr<void> Keeper::Keep(int device, int lifeline) {
  const auto tell = [this](uint64_t id, std::span<const int> descriptors) {
    return os::SendPacket(socket_.get(), std::as_bytes(std::span(&id, 1)), descriptors);
  };
  const std::scoped_lock lock(mutex_);
  const uint64_t id = ++last_id_;
  const std::array descriptors = {device, lifeline};
  // A keeper that is alive would take the end of its socket for the router's death.
  const bool is_kept = socket_ && tell(id, descriptors);
  if (!is_kept && ((socket_ && errno != EPIPE) || !Start() || !tell(id, descriptors)))
    return nullptr;
  return {this, [this, tell, id](void* /*self*/) {
            const std::scoped_lock dropping(mutex_);
            tell(id, {});
          }};
}

void RunKeeper(int socket, uint32_t driver) {
  std::map<uint64_t, std::vector<os::UniqueFd>> kept;
  for (uint64_t id = 0;;) {
    os::Packet packet = os::ReceivePacket(socket, std::as_writable_bytes(std::span(&id, 1)));
    if (packet.kind == os::Packet::Kind::kClosed) break;
    if (packet.kind != os::Packet::Kind::kData) continue;
    kept.erase(id);
    if (!packet.descriptors.empty()) kept[id] = std::move(packet.descriptors);
  }
  for (const auto& [id, descriptors] : kept) DestroyQps(descriptors.front().get(), driver);
}

}  // namespace freeflow::router
