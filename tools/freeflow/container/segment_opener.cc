#include "tools/freeflow/container/segment_opener.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <grp.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <cstring>

#include "core/abi/segments.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/sysv_segment.h"
#include "tools/freeflow/host/claim.h"

namespace freeflow::cli {
namespace {

constexpr const char* kOwnIpcNamespace = "/proc/thread-self/ns/ipc";

// The kernel has a file behind each segment, and shows it only through a mapping.
Result<os::UniqueFd> OpenSegment(const os::PeerCredentials& peer,
                                 const abi::SegmentRequest& request) {
  const bool writable = request.writable != 0;
  const void* mapped = shmat(request.id, nullptr, writable ? 0 : SHM_RDONLY);
  if (mapped == MAP_FAILED) return os::SystemFailure("shmat");
  // Only now is the id safe from reuse.
  const std::optional<uint64_t> bytes = os::SegmentBytesFor(peer, request.id, writable);
  const auto start = reinterpret_cast<uintptr_t>(mapped);
  os::UniqueFd file;
  for (const uint64_t page : {uint64_t{4096}, uint64_t{2} << 20, uint64_t{1} << 30}) {
    if (!bytes || file) break;
    const std::string path = fmt::format("/proc/self/map_files/{:x}-{:x}", start,
                                         start + (*bytes + page - 1) / page * page);
    file = os::UniqueFd(open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC));
  }
  shmdt(mapped);
  if (!file) return os::SystemFailure("open", EACCES);
  return file;
}

// A process can open only a namespace that it, or a process that it may trace, is in.
Result<os::UniqueFd> OpenSegmentIn(int ipc_namespace, const os::PeerCredentials& peer,
                                   const abi::SegmentRequest& request) {
  std::error_code ignored;
  const auto name_of = [&](const std::string& link) {
    return std::filesystem::read_symlink(link, ignored);
  };
  if (name_of(fmt::format("/proc/self/fd/{}", ipc_namespace)) == name_of(kOwnIpcNamespace))
    return OpenSegment(peer, request);
  const os::UniqueFd home(open(kOwnIpcNamespace, O_RDONLY | O_CLOEXEC));
  if (!home || setns(ipc_namespace, CLONE_NEWIPC) != 0) return os::SystemFailure("setns");
  Result<os::UniqueFd> file = OpenSegment(peer, request);
  setns(home.get(), CLONE_NEWIPC);
  return file;
}

bool KeepOnlySegmentPrivileges() {
  constexpr uid_t kNobody = 65534;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  for (const int capability : {CAP_IPC_OWNER, CAP_CHECKPOINT_RESTORE}) {
    auto& set = sets[CAP_TO_INDEX(capability)];
    set.permitted = set.effective |= CAP_TO_MASK(capability);
  }
  return prctl(PR_SET_KEEPCAPS, 1) == 0 && setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 &&
         setuid(kNobody) == 0 && syscall(SYS_capset, &header, sets.data()) == 0 &&
         prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

}  // namespace

void AnswerSegmentRequest(int listener) {
  constexpr int kTimeToAskMs = 1000;
  const os::UniqueFd connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  pollfd asked{connection.get(), POLLIN, 0};
  if (!connection || poll(&asked, 1, kTimeToAskMs) != 1) return;
  abi::SegmentRequest request{};
  const os::Packet packet =
      os::ReceivePacket(connection.get(), std::as_writable_bytes(std::span(&request, 1)));
  if (packet.bytes.size() != sizeof request || packet.descriptors.size() != 1) return;
  const Result<os::UniqueFd> file = OpenSegmentIn(
      packet.descriptors[0].get(), os::PeerCredentials::Of(connection.get()), request);
  const abi::SegmentReply reply{file ? 0 : file.error().code};
  const int descriptor = file ? file->get() : -1;
  os::SendPacket(connection.get(), std::as_bytes(std::span(&reply, 1)),
                 std::span(&descriptor, file ? 1 : 0));
}

void SegmentSocket::KeepIn(const std::filesystem::path& folder) {
  if (geteuid() != 0) return;
  const AsFolderOwner owner(folder);
  const std::filesystem::path path = folder / abi::kSegmentSocketName;
  std::error_code ignored;
  if (listener_ && exists(path, ignored)) return;
  Result<os::UniqueFd> listener = os::Listen(path, 0666);
  listener_ = listener ? std::move(*listener) : os::UniqueFd();
}

void ServeSegmentsOf(pid_t process, int listener) {
  const os::UniqueFd watched(static_cast<int>(syscall(SYS_pidfd_open, process, 0)));
  if (!watched || setns(watched.get(), CLONE_NEWIPC) != 0 || chdir("/") != 0 ||
      !KeepOnlySegmentPrivileges()) {
    return;
  }
  prctl(PR_SET_NAME, "freeflow-sysv");
  std::array<pollfd, 2> events = {{{listener, POLLIN, 0}, {watched.get(), POLLIN, 0}}};
  while (events[1].revents == 0) {
    if (poll(events.data(), events.size(), -1) > 0 && events[0].revents != 0)
      AnswerSegmentRequest(listener);
  }
}

}  // namespace freeflow::cli
