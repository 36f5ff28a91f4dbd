#include "ffr/session.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <optional>

#include "ffr/os/packet_socket.h"

namespace freeflow::router {
namespace {

static_assert(abi::kMaxFiles <= os::kMaxDescriptorsPerPacket);

constexpr Refusal kNoDescriptors{
    EMFILE, "the router is out of descriptors; raise its limit (`ulimit -Hn`) and start it again"};

struct SocketPair {
  os::UniqueFd near;
  os::UniqueFd far;
};

// Both ends block, as programs expect. The router never relies on that flag, which the container
// can change, and passes MSG_DONTWAIT instead.
std::optional<SocketPair> MakeSocketPair() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) return std::nullopt;
  return SocketPair{os::UniqueFd(fds[0]), os::UniqueFd(fds[1])};
}

MemoryUse UseOf(const abi::Request& request) {
  const auto* region = std::get_if<abi::RegisterMemory>(&request);
  if (region == nullptr) return MemoryUse::kRing;
  // The core refuses every other right to write without this one.
  return region->access & access_flag::kLocalWrite ? MemoryUse::kWritableRegion
                                                   : MemoryUse::kReadOnlyRegion;
}

}  // namespace

std::unique_ptr<Session> Session::Start(Setting setting, os::UniqueFd connection) {
  std::unique_ptr<Session> session(new Session(std::move(setting)));
  session->peer_ = Credentials::OfPeer(connection.get());
  session->control_ = session->setting_.loop.Add(std::move(connection),
                                                 [self = session.get()] { self->OnRequest(); });
  return session->control_ ? std::move(session) : nullptr;
}

// When the lifeline closes, the library takes over the rings. So it must outlive the context.
Session::~Session() {
  const auto lifeline = std::make_shared<os::UniqueFd>(std::move(lifeline_));
  setting_.shard.CloseContext(setting_.context, [lifeline] { lifeline->Close(); });
}

bool Session::WriteEvent(ChannelHandle channel, std::span<const std::byte> record) {
  const auto found = channels_.find(channel);
  return found != channels_.end() &&
         send(found->second.get(), record.data(), record.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

void Session::OnRequest() {
  std::array<std::byte, abi::kMaxRequestBytes> buffer;
  os::Packet packet = os::ReceivePacket(control_->fd(), buffer);
  if (packet.kind == os::Packet::Kind::kNothingYet) return;

  Janitor& janitor = setting_.janitor;  // the session may end below
  const std::variant<ParsedRequest, Refusal> parsed = ParseRequest(packet.bytes);
  if (packet.kind == os::Packet::Kind::kClosed) {
    End({});
  } else if (serving_) {
    End("it sent a request before the last one was answered");
  } else if (packet.bytes_cut) {
    End("it sent a request that is too long");
  } else if (const auto* refusal = std::get_if<Refusal>(&parsed)) {
    Reply(refusal->ToReply());
    End(refusal->reason);
  } else if (packet.descriptors_cut) {
    Reply(kNoDescriptors.ToReply());
  } else {
    Serve(std::get<ParsedRequest>(parsed), packet.descriptors);
  }
  // Closing a memfd that stays mapped is quick. Any other file may not be.
  std::erase_if(packet.descriptors,
                [](const os::UniqueFd& file) { return fcntl(file.get(), F_GET_SEALS) >= 0; });
  if (!packet.descriptors.empty()) janitor.Discard(std::move(packet.descriptors));
}

void Session::Serve(const ParsedRequest& parsed, std::span<const os::UniqueFd> files) {
  if (!doorbell_ && !std::holds_alternative<abi::Hello>(parsed.request)) {
    Reply(Refusal{EPROTO, "the first request must be Hello"}.ToReply());
    return;
  }
  std::variant<SharedMemory, Refusal> mapped =
      setting_.mapper.Map(parsed.extents, files, UseOf(parsed.request), peer_);
  if (const auto* refusal = std::get_if<Refusal>(&mapped)) {
    Reply(refusal->ToReply());
    return;
  }
  SharedMemory memory = std::get<SharedMemory>(std::move(mapped));
  if (!doorbell_) {
    Greet(std::move(memory));
  } else if (const auto* creation = std::get_if<abi::CreateChannel>(&parsed.request)) {
    CreateChannel(*creation);
  } else {
    serving_ = true;
    const auto reply_to = [this, request = parsed.request](const abi::Reply& reply) {
      const auto* destroyed = std::get_if<abi::DestroyChannel>(&request);
      if (destroyed != nullptr && reply.error == 0) channels_.erase(destroyed->channel);
      Reply(reply);
    };
    setting_.shard.Execute(setting_.context, parsed.request, std::move(memory), reply_to);
  }
}

void Session::Greet(SharedMemory doorbell_page) {
  std::optional<SocketPair> lifeline = MakeSocketPair();
  std::optional<SocketPair> events = MakeSocketPair();
  std::unique_ptr<EventLoop::Watch> watch;
  if (lifeline && events) {
    // The container could send it descriptors, which would be slow to close.
    shutdown(lifeline->near.get(), SHUT_RD);
    watch = setting_.loop.AddEdges(os::UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
                                   [this] { setting_.shard.Ring(setting_.context); });
  }
  if (!watch) {
    Reply(kNoDescriptors.ToReply());
    return;
  }
  const abi::Reply reply =
      setting_.shard.OpenContext(setting_.container, setting_.context, std::move(doorbell_page));
  if (reply.error != 0) {
    Reply(reply);
    return;
  }
  Reply(reply, std::array{watch->fd(), lifeline->far.get(), events->far.get(), events->near.get()});
  doorbell_ = std::move(watch);
  lifeline_ = std::move(lifeline->near);
  channels_[abi::kAsyncChannel] = std::move(events->near);
}

void Session::CreateChannel(const abi::CreateChannel& request) {
  std::optional<SocketPair> made = MakeSocketPair();
  if (!made) {
    Reply(kNoDescriptors.ToReply());
    return;
  }
  serving_ = true;
  const auto ends = std::make_shared<SocketPair>(std::move(*made));
  setting_.shard.Execute(setting_.context, request, {}, [=, this](const abi::Reply& reply) {
    if (reply.error != 0) {
      Reply(reply);
      return;
    }
    Reply(reply, std::array{ends->far.get(), ends->near.get()});
    channels_[request.channel] = std::move(ends->near);
  });
}

void Session::Reply(const abi::Reply& reply, std::span<const int> descriptors) {
  serving_ = false;
  // The shard may be on the stack, so the session cannot end here. The loop will see the hang-up.
  if (!os::SendPacket(control_->fd(), std::as_bytes(std::span(&reply, 1)), descriptors)) {
    shutdown(control_->fd(), SHUT_RDWR);
  }
}

void Session::End(std::string_view fault) const {
  const auto end = setting_.end;  // it destroys this session
  end(fault);
}

}  // namespace freeflow::router
