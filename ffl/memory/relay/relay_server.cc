// The kernel copies between the socket and the program's memory, so a page that has gone is an
// error and never a signal.
#include "ffl/memory/relay/relay_server.h"

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "ffl/memory/relay/forced_copy.h"
#include "ffl/memory/relay/relayed_range.h"
#include "ffl/runtime/packet_socket.h"
#include "ffl/runtime/thread.h"
#include "ffl/runtime/valgrind.h"

namespace freeflow::ffl {
namespace {

using abi::RelayOperation;

// Leaves the packet in the socket. Returns its size as far as it fits, or minus the error.
int64_t Peek(int socket, std::span<iovec> parts) {
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return Uninterrupted(SYS_recvmsg, socket, &message, MSG_PEEK);
}

// Has the kernel add 0 to the word, which brings its page in.
bool IsWritable(void* word) {
  uint32_t unused = 0;
  return Syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff)) >= 0;
}

}  // namespace

RelayServer::~RelayServer() {
  Syscall(SYS_shutdown, socket_.get(), SHUT_RDWR);
  while (serving_ != 0) Syscall(SYS_futex, &serving_, FUTEX_WAIT_PRIVATE, 1, nullptr);
}

int RelayServer::Start() {
  const auto run = [](void* self) -> void* {
    Syscall(SYS_prctl, PR_SET_NAME, "freeflow-relay");
    auto* server = static_cast<RelayServer*>(self);
    while (server->ServeNext()) {
    }
    std::atomic<uint32_t>* serving = &server->serving_;
    *serving = 0;
    Syscall(SYS_futex, serving, FUTEX_WAKE_PRIVATE, 1);
    return nullptr;
  };
  serving_ = 1;
  const int error = StartDetachedThread(run, this);
  if (error != 0) serving_ = 0;
  return error;
}

bool RelayServer::ServeNext() {
  abi::RelayRequest request{};
  std::array header = {iovec{&request, sizeof request}};
  if (Peek(socket_.get(), header) != sizeof request) return false;
  MuteValgrindOnThisThread(true);
  const int error = request.length > abi::kMaxRelayBytes
                        ? EINVAL
                        : AccessRelayed(request, [&](std::span<const iovec> places) {
                            if (request.operation == RelayOperation::kRead) return Read(places);
                            return request.operation == RelayOperation::kWrite
                                       ? Write(places)
                                       : Update(request, places);
                          });
  MuteValgrindOnThisThread(false);
  if (error != 0) Reply(error);
  return Uninterrupted(SYS_recvfrom, socket_.get(), &request, sizeof request, MSG_DONTWAIT) > 0;
}

int RelayServer::Reply(int error, std::span<const iovec> data) const {
  abi::RelayReply reply{error};
  std::vector<iovec> parts = {{&reply, sizeof reply}};
  parts.insert(parts.end(), data.begin(), data.end());
  return SendPacket(socket_.get(), parts);
}

int RelayServer::Read(std::span<const iovec> places) {
  if (const int error = Reply(0, places); error != EFAULT) return error;
  bounce_.resize(sizeof(abi::RelayRequest) + abi::kMaxRelayBytes);
  if (const int error = CopyByForce(SYS_pread64, places, bounce_.data())) return error;
  iovec all{bounce_.data(), 0};
  for (const iovec& place : places) all.iov_len += place.iov_len;
  return Reply(0, {&all, 1});
}

int RelayServer::Write(std::span<const iovec> places) {
  abi::RelayRequest request{};
  std::vector<iovec> parts = {{&request, sizeof request}};
  parts.insert(parts.end(), places.begin(), places.end());
  // Programs poll on a message's last bytes, and one copy may store its bytes in any order.
  if (iovec& last = parts.back(); !places.empty() && last.iov_len > sizeof(uint64_t)) {
    last.iov_len -= sizeof(uint64_t);
    parts.push_back({static_cast<std::byte*>(last.iov_base) + last.iov_len, sizeof(uint64_t)});
  }
  if (Peek(socket_.get(), parts) >= 0) return Reply(0);
  bounce_.resize(sizeof request + abi::kMaxRelayBytes);
  std::array whole = {iovec{bounce_.data(), bounce_.size()}};
  if (Peek(socket_.get(), whole) < 0) return EIO;
  const int error =
      CopyByForce(SYS_pwrite64, std::span(parts).subspan(1), &bounce_[sizeof request]);
  return error != 0 ? error : Reply(0);
}

int RelayServer::Update(const abi::RelayRequest& request, std::span<const iovec> places) const {
  uint64_t old = request.compare_or_add;
  if (places.size() != 1 || places[0].iov_len != sizeof old ||
      reinterpret_cast<uintptr_t>(places[0].iov_base) % sizeof old != 0 ||
      !IsWritable(places[0].iov_base)) {
    return EFAULT;
  }
  const std::atomic_ref word(*static_cast<uint64_t*>(places[0].iov_base));
  if (request.operation == RelayOperation::kCompareAndSwap) {
    word.compare_exchange_strong(old, request.swap);
  } else {
    old = request.operation == RelayOperation::kFetchAndAdd ? word.fetch_add(old)
                                                            : word.exchange(old);
  }
  return Reply(0, std::array{iovec{&old, sizeof old}});
}

}  // namespace freeflow::ffl
