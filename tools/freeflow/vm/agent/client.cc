#include "tools/freeflow/vm/agent/client.h"

#include <sys/eventfd.h>

#include <iostream>

#include "tools/freeflow/vm/link/packets.h"

namespace freeflow::vm {
namespace {

// The host sends events as they come, so a channel must hold all that its program leaves unread.
// This is room for over 300,000, and takes memory only as they come.
constexpr int kChannelBytes = 128 << 20;

constexpr Refusal kNoDescriptors{
    EMFILE, "the agent is out of descriptors; raise its limit (`ulimit -Hn`) and start it again"};

}  // namespace

Client::Client(Setting setting, os::UniqueFd connection)
    : setting_(std::move(setting)),
      peer_(router::Credentials::OfPeer(connection.get())),
      control_(setting_.loop.Add(std::move(connection), [this] { OnRequest(); })) {}

// A program can put descriptors that are slow to close into any socket.
Client::~Client() {
  router::Janitor& janitor = setting_.pinner.janitor();
  if (control_) janitor.Discard(control_->Release());
  janitor.Discard(std::pair(std::move(channels_), std::move(call_)));
}

void Client::OnRequest() {
  std::array<std::byte, abi::kMaxRequestBytes> buffer;
  os::Packet packet = os::ReceivePacket(control_->fd(), buffer);
  if (packet.kind == os::Packet::Kind::kNothingYet) return;
  router::Janitor& janitor = setting_.pinner.janitor();  // the client may end below
  if (packet.kind == os::Packet::Kind::kClosed || packet.bytes_cut || call_) {
    HangUp();
  } else {
    Result<ParsedRequest, Refusal> parsed = ParseRequest(packet.bytes);
    if (packet.descriptors_cut) parsed = kNoDescriptors;
    const Verdict begun = parsed ? Begin(std::move(*parsed), packet.descriptors) : parsed.error();
    if (!begun) Answer(BytesOf(begun.error().ToReply()));
  }
  if (!packet.descriptors.empty()) janitor.Discard(std::move(packet.descriptors));
}

Verdict Client::Begin(ParsedRequest request, std::vector<os::UniqueFd>& files) {
  if (std::holds_alternative<abi::Hello>(request.request) && !doorbell_)
    RETURN_IF_ERROR(MakeBells());
  const bool has_channel = NewChannelOf(request.request).has_value();
  if (has_channel && (files.size() != 1 || !os::IsEndOfSocketPair(files[0].get())))
    return Refusal{EINVAL, "a channel must be one end of an unnamed pair of stream sockets"};
  call_ = Call{request.request};
  if (has_channel) {
    call_->channel = std::move(files[0]);
    setsockopt(call_->channel.get(), SOL_SOCKET, SO_SNDBUFFORCE, &kChannelBytes,
               sizeof kChannelBytes);
  }
  if (request.extents.empty()) {
    Forward(nullptr);
    return {};
  }
  setting_.pinner.Pin({std::move(request), std::exchange(files, {}), peer_},
                      [weak = weak_from_this()](Result<Pinner::Pinned, Refusal> pinned) {
                        if (const auto self = weak.lock()) self->OnPinned(std::move(pinned));
                      });
  return {};
}

Verdict Client::MakeBells() {
  Result<os::SocketPair> lifeline = os::MakeSocketPair(SOCK_STREAM);
  if (!lifeline) return kNoDescriptors;
  shutdown(lifeline->near.get(), SHUT_RD);
  lifeline_ = std::move(*lifeline);
  doorbell_ = setting_.loop.AddEdges(os::UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), [this] {
    frames::FromGuest frame;
    frame.set_doorbell(setting_.id);
    setting_.host.Send(frame);
  });
  return doorbell_ ? Verdict() : kNoDescriptors;
}

void Client::OnPinned(Result<Pinner::Pinned, Refusal> pinned) {
  if (!control_) return;
  if (!pinned) return OnReply(BytesOf(pinned.error().ToReply()));
  call_->pins = std::move(pinned->pins);
  Forward(&pinned->memory);
}

void Client::Forward(frames::Memory* memory) {
  frames::FromGuest frame;
  frames::Request& request = *frame.mutable_request();
  request.set_context(setting_.id);
  request.set_is_first(!std::exchange(is_known_to_host_, true));
  request.set_packet(PacketOf(call_->request));
  if (memory != nullptr) request.mutable_memory()->Swap(memory);
  setting_.host.Send(frame);
}

void Client::OnReply(std::string_view reply) {
  if (!call_) return;
  Call call = *std::exchange(call_, std::nullopt);
  if (IsSuccess(reply)) {
    held_.Note(call.request, std::move(call.pins));
    if (const auto handle = NewChannelOf(call.request)) std::swap(channels_[*handle], call.channel);
    if (const auto* gone = std::get_if<abi::DestroyChannel>(&call.request)) {
      std::swap(channels_[gone->channel], call.channel);
      channels_.erase(gone->channel);
    }
  }
  if (call.channel) setting_.pinner.janitor().Discard(std::move(call.channel));
  if (!IsSuccess(reply) || !std::holds_alternative<abi::Hello>(call.request)) return Answer(reply);
  Answer(reply, std::array{doorbell_->fd(), lifeline_.far.get()});
  lifeline_.far.Close();
}

// The loop sees the hang-up, and the client may end only then.
void Client::Answer(std::string_view reply, std::span<const int> descriptors) {
  if (control_ && !os::SendPacket(control_->fd(), std::as_bytes(std::span(reply)), descriptors))
    shutdown(control_->fd(), SHUT_RDWR);
}

void Client::OnEvents(ChannelHandle channel, std::string_view records) {
  const auto found = channels_.find(channel);
  if (!control_ || found == channels_.end()) return;
  const ssize_t sent =
      send(found->second.get(), records.data(), records.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent == std::ssize(records) || errno == EPIPE) return;
  std::cerr << "freeflow: a device of process " << peer_.ids.process
            << " has failed, since it reads no events\n";
  HangUp();
}

void Client::HangUp() {
  if (!control_) return;
  if (!is_known_to_host_) return std::exchange(setting_.forget, nullptr)();
  shutdown(control_->fd(), SHUT_RDWR);
  setting_.pinner.janitor().Discard(std::exchange(control_, nullptr)->Release());
  frames::FromGuest frame;
  frame.set_hang_up(setting_.id);
  setting_.host.Send(frame);
}

}  // namespace freeflow::vm
