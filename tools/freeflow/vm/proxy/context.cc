#include "tools/freeflow/vm/proxy/context.h"

#include <sys/eventfd.h>

#include "ffo/base/os/packet_socket.h"
#include "tools/freeflow/vm/link/packets.h"

namespace freeflow::vm {
namespace {

constexpr Refusal kNoDescriptors{
    EMFILE, "the virtual machine's proxy is out of descriptors; raise `ulimit -Hn` on the host"};

// What lies between two rings is never touched, so it may be any of the guest's own pages.
constexpr uint64_t kMostFillerBytes = uint64_t{16} << 20;

void Extend(GuestMemory& memory, const Run& run) {
  Run* last = memory.runs.empty() ? nullptr : &memory.runs.back();
  if (last != nullptr && last->offset + last->length == run.offset) {
    last->length += run.length;
  } else {
    memory.runs.push_back(run);
  }
  memory.length += run.length;
}

}  // namespace

std::unique_ptr<Context> Context::Open(Setting setting) {
  auto context = std::make_unique<Context>(std::move(setting));
  context->router_ =
      RouterCalls::Connect(context->setting_.loop, context->setting_.folder / abi::kSocketName,
                           [self = context.get()] { self->OnRouterClosed(); });
  return context->router_ ? std::move(context) : nullptr;
}

void Context::Forward(Result<GuestRequest, Refusal> request) {
  if (!request) return Answer(BytesOf(request.error().ToReply()));
  const std::optional<ChannelHandle> channel = NewChannelOf(request->request);
  if (channel && !MakeChannel(*channel)) return Answer(BytesOf(kNoDescriptors.ToReply()));
  request_ = std::move(*request);
  Continue();
}

void Context::RingDoorbell() const { eventfd_write(doorbell_.get(), 1); }

void Context::HangUp() {
  is_hung_up_ = true;
  Continue();
}

// At rest, even a hang-up waits, since only a lifeline tells when the next router has let go.
void Context::Continue() {
  if (is_resting_) return;
  if (is_hung_up_) return router_->HangUp();
  if (!request_ || std::exchange(is_sent_, true)) return;
  RouterCalls::Batch batch{.done = std::bind_front(&Context::OnReply, this)};
  batch.Add(request_->request, request_->memory, setting_.ram);
  batch.packets.back().descriptor = new_channel_.writing_end.get();
  router_->Call(std::move(batch));
}

void Context::OnReply(std::string_view reply, std::vector<os::UniqueFd> descriptors) {
  auto [request, memory] = std::move(*request_);
  request_.reset();
  Channel channel = std::exchange(new_channel_, {});
  is_sent_ = false;
  if (IsSuccess(reply)) {
    held_.Note(request, std::move(memory));
    if (const auto handle = NewChannelOf(request)) channels_[*handle] = std::move(channel);
    if (const auto* gone = std::get_if<abi::DestroyChannel>(&request))
      channels_.erase(gone->channel);
    if (std::holds_alternative<abi::Hello>(request)) {
      descriptors.resize(2);
      doorbell_ = std::move(descriptors[0]);
      WatchLifeline(std::move(descriptors[1]));
      if (!lifeline_) return HangUp();
    }
  }
  // A reply may count the events that came before it.
  PassAllEvents();
  Answer(reply);
}

void Context::Answer(std::string_view reply) {
  frames::FromHost frame;
  frame.mutable_reply()->set_context(setting_.id);
  frame.mutable_reply()->set_packet(std::string(reply));
  setting_.tell_guest(frame);
}

bool Context::MakeChannel(ChannelHandle handle) {
  Result<os::SocketPair> ends = os::MakeSocketPair(SOCK_STREAM | SOCK_NONBLOCK);
  if (!ends) return false;
  auto reading_end =
      setting_.loop.Add(std::move(ends->near), [this, handle] { PassEvents(handle); });
  if (!reading_end) return false;
  new_channel_ = {std::move(reading_end), std::move(ends->far)};
  return true;
}

void Context::PassEvents(ChannelHandle handle) {
  const auto channel = channels_.find(handle);
  if (channel == channels_.end()) return;  // its reply is yet to be read
  // The router writes whole records, and this holds a whole number of them.
  std::array<char, 4096> records;
  for (ssize_t size = 0;
       (size = read(channel->second.reading_end->fd(), records.data(), records.size())) > 0;) {
    frames::FromHost frame;
    frame.mutable_events()->set_context(setting_.id);
    frame.mutable_events()->set_channel(Raw(handle));
    frame.mutable_events()->set_records(records.data(), size);
    setting_.tell_guest(frame);
  }
}

void Context::PassAllEvents() {
  for (const auto& [handle, channel] : channels_) PassEvents(handle);
}

void Context::WatchLifeline(os::UniqueFd lifeline) {
  lifeline_ = setting_.loop.Add(std::move(lifeline), [this] { OnNotice(); });
}

void Context::OnNotice() {
  using enum abi::Notice::Kind;
  abi::Notice notice{};
  if (recv(lifeline_->fd(), &notice, sizeof notice, MSG_WAITALL) != sizeof notice) {
    PassAllEvents();
    return std::exchange(setting_.on_end, nullptr)();
  }
  if (is_hung_up_ && !is_resting_) return;
  if (notice.kind == kJoin) return Join(notice.token);
  is_resting_ = notice.kind == kRest;
  if (is_resting_) router_->Call({{{PacketOf(abi::AtRest{})}}});
  Continue();
}

// As they lie in the program's file.
GuestMemory Context::AllRings() const {
  std::map<uint64_t, const GuestMemory*> by_origin;
  for (const auto& [key, memory] : held_.all()) {
    if (key.first != HeldAs::kRegion) by_origin[memory.origin] = &memory;
  }
  GuestMemory all;
  for (const auto& [origin, ring] : by_origin) {
    // The router refuses a file that lacks a ring, as it will after this.
    if (origin < all.length || origin - all.length > abi::kMaxExtents * kMostFillerBytes) break;
    while (all.length < origin) Extend(all, {0, std::min(origin - all.length, kMostFillerBytes)});
    for (const Run& run : ring->runs) Extend(all, run);
  }
  return all;
}

void Context::Join(ContextId token) {
  next_router_ = RouterCalls::Connect(setting_.loop, setting_.folder / abi::kNextSocketName,
                                      [this] { OnRouterClosed(); });
  if (!next_router_) return;
  // The old router ends before the next one has answered.
  old_lifeline_ = std::exchange(lifeline_, nullptr)->Release();
  RouterCalls::Batch batch{
      .done = [this](std::string_view /*reply*/, std::vector<os::UniqueFd> bells) {
        OnJoined(std::move(bells));
      }};
  batch.Add(abi::Return{token}, AllRings(), setting_.ram);
  for (const auto& [handle, channel] : channels_)
    batch.packets.push_back({PacketOf(abi::ConnectChannel{handle}), channel.writing_end.get()});
  for (const auto& [key, memory] : held_.all()) {
    if (key.first == HeldAs::kRegion)
      batch.Add(abi::ReturnRegion{RegionHandle{key.second}, memory.access}, memory, setting_.ram);
  }
  batch.packets.push_back({PacketOf(abi::Resume{})});
  next_router_->Call(std::move(batch));
}

// Without bells it has failed, and the old router says how it goes on.
void Context::OnJoined(std::vector<os::UniqueFd> bells) {
  std::unique_ptr<RouterCalls> next = std::move(next_router_);
  if (bells.size() != 2) return WatchLifeline(std::move(old_lifeline_));
  old_lifeline_.Close();
  router_ = std::move(next);
  doorbell_ = std::move(bells[0]);
  WatchLifeline(std::move(bells[1]));
  RingDoorbell();  // a ring since the router resumed has gone to the old one
  is_resting_ = false;
  Continue();
}

void Context::OnRouterClosed() {
  if (next_router_ && next_router_->is_closed()) return OnJoined({});
  if (!lifeline_ && !old_lifeline_) std::exchange(setting_.on_end, nullptr)();
}

}  // namespace freeflow::vm
