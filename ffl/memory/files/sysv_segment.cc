#include "ffl/memory/files/sysv_segment.h"

#include <fcntl.h>

#include <array>

#include "core/abi/segments.h"
#include "ffl/runtime/container.h"
#include "ffl/runtime/packet_socket.h"

namespace freeflow::ffl {

int AskForSegment(int id, bool writable) {
  PrivateFd opener;
  const auto connects_in = [&](const std::string& folder) {
    return ConnectIn(folder.c_str(), abi::kSegmentSocketName, opener) == 0;
  };
  if (!(MountedFolder() != nullptr && connects_in(std::string(MountedFolder()) + "/..")) &&
      !(InContainer() && connects_in(ContainerFolder())))
    return -1;
  const auto ipc_namespace =
      static_cast<int>(Syscall(SYS_open, "/proc/thread-self/ns/ipc", O_RDONLY | O_CLOEXEC));
  if (ipc_namespace < 0) return -1;
  abi::SegmentRequest request{id, writable};
  std::array parts = {iovec{&request, sizeof request}};
  const int error = SendPacket(opener.get(), parts, std::array{ipc_namespace});
  Syscall(SYS_close, ipc_namespace);
  abi::SegmentReply reply{};
  std::vector<int> segment;
  if (error == 0) ReceivePacket(opener.get(), {&reply, sizeof reply}, segment);
  return segment.empty() ? -1 : segment.front();
}

}  // namespace freeflow::ffl
