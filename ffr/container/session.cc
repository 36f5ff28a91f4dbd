#include "ffr/container/session.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "ffo/base/os/packet_socket.h"
#include "ffr/container/descriptor_reserve.h"

namespace freeflow::router {
namespace {

static_assert(std::has_unique_object_representations_v<abi::Reply> &&
                  std::has_unique_object_representations_v<abi::ObjectList>,
              "padding would show a container the router's stack");
static_assert(abi::kMaxFiles <= os::kMaxDescriptorsPerPacket);

constexpr Refusal kNoDescriptors{
    EMFILE, "the router is out of descriptors; raise its limit (`ulimit -Hn`) and start it again"};

}  // namespace

struct Session::Bells {
  os::SocketPair lifeline;
  std::unique_ptr<EventLoop::Watch> doorbell;
};

std::unique_ptr<Session> Session::Start(Setting setting, os::UniqueFd connection) {
  std::unique_ptr<Session> session(new Session(std::move(setting)));
  session->peer_ = Credentials::OfPeer(connection.get());
  session->control_ = session->setting_.runner.loop().Add(
      std::move(connection), [self = session.get()] { self->OnRequest(); });
  return session->control_ ? std::move(session) : nullptr;
}

// When the lifeline closes, the library takes over the rings. So it must outlive the context.
Session::~Session() {
  if (relay_) relay_->Close();
  if (!has_context_) return;
  const auto lifeline = std::make_shared<os::UniqueFd>(std::move(lifeline_));
  setting_.runner.shard().CloseContext(setting_.context,
                                       [lifeline, kept = std::move(kept_)] { lifeline->Close(); });
}

// The container can make the socket block, so each write says that it must not.
bool Session::WriteEvent(ChannelHandle channel, std::span<const std::byte> record) {
  const auto found = channels_.find(channel);
  return found == channels_.end() ||
         send(found->second.get(), record.data(), record.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0 ||
         errno == EPIPE;
}

// A program that leaves its notices unread misses the migration's deadline.
void Session::Notify(abi::Notice::Kind kind) {
  if (!is_open()) return;
  rests_owed_ += kind == abi::Notice::Kind::kRest;
  const abi::Notice notice{kind, 0, setting_.context};
  send(lifeline_.get(), &notice, sizeof notice, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Session::OnRequest() {
  std::array<std::byte, abi::kMaxRequestBytes> buffer;
  os::Packet packet = os::ReceivePacket(control_->fd(), buffer);
  if (packet.kind == os::Packet::Kind::kNothingYet) return;

  Janitor& janitor = setting_.janitor;  // the session may end below
  const Result<ParsedRequest, Refusal> parsed = ParseRequest(packet.bytes);
  if (packet.kind == os::Packet::Kind::kClosed) {
    End({});
  } else if (serving_) {
    End("it sent a request before the last one was answered");
  } else if (packet.bytes_cut) {
    End("it sent a request that is too long");
  } else if (!parsed) {
    Reply(parsed.error().ToReply());
    End(parsed.error().reason);
  } else if (packet.descriptors_cut) {
    Reply(kNoDescriptors.ToReply());
  } else if (const auto* gather = std::get_if<abi::GatherPages>(&parsed->request)) {
    Gather(*gather, parsed->extents, packet.descriptors);
  } else if (!ServeInquiry(parsed->request)) {
    Serve(*parsed, packet.descriptors);
  }
  // Closing a memfd that stays mapped is quick. Any other file may not be.
  std::erase_if(packet.descriptors, [](const os::UniqueFd& file) {
    return !file || fcntl(file.get(), F_GET_SEALS) >= 0;
  });
  if (!packet.descriptors.empty()) janitor.Discard(std::move(packet.descriptors));
}

bool Session::ServeInquiry(const abi::Request& request) {
  if (const auto* refusal = std::get_if<abi::ReportRefusal>(&request)) {
    setting_.note_refusal(*refusal);
    Reply({});
    return true;
  }
  const auto* listing = std::get_if<abi::ListObjects>(&request);
  if (listing == nullptr) return false;
  const abi::ObjectList list = setting_.list_objects(listing->from);
  if (!os::SendPacket(control_->fd(), std::as_bytes(std::span(&list, 1))))
    shutdown(control_->fd(), SHUT_RDWR);
  return true;
}

void Session::Gather(const abi::GatherPages& request, std::span<const abi::Extent> extents,
                     std::span<os::UniqueFd> files) {
  const Verdict added = setting_.is_machine
                            ? gathering_.Add(setting_.mapper, request, extents, files,
                                             {.peer = peer_, .is_pinned = Pins()})
                            : Refusal{EOPNOTSUPP, "only a virtual machine's memory comes in runs"};
  Reply(added ? abi::Reply{} : added.error().ToReply());
}

Verdict Session::Admit(const abi::Request& request) {
  constexpr Refusal kMigrating{EINPROGRESS, "the container is migrating; try again afterwards"};
  Admission& admission = setting_.admission;
  if (has_context_) return {};
  if (is_open()) return kMigrating;
  if (std::holds_alternative<abi::Hello>(request))
    return admission.is_closed || admission.awaits_retry ? kMigrating : Verdict();
  const auto* comeback = std::get_if<abi::Return>(&request);
  if (comeback == nullptr || !admission.is_closed)
    return Refusal{EPROTO, "the first request must be Hello"};
  const auto awaited = admission.awaited.extract(comeback->token);
  if (!awaited) return kMigrating;
  setting_.rename(awaited.mapped());
  setting_.context = awaited.mapped();
  has_context_ = true;
  return {};
}

void Session::Serve(const ParsedRequest& parsed, std::span<os::UniqueFd> files) {
  if (const Verdict admitted = Admit(parsed.request); !admitted) {
    Reply(admitted.error().ToReply());
    return;
  }
  Result<SharedMemory, Refusal> mapped = FindMemory(parsed, files);
  if (!mapped) {
    Reply(mapped.error().ToReply());
    return;
  }
  SharedMemory memory = std::move(*mapped);
  if (!parsed.extents.empty()) memory.origin = parsed.extents.front().offset;

  if (!has_context_) {
    Greet(std::get<abi::Hello>(parsed.request).rail, std::move(memory));
  } else if (std::holds_alternative<abi::AtRest>(parsed.request)) {
    Reply({});
    rests_owed_ -= rests_owed_ != 0;
    if (setting_.admission.on_news) setting_.admission.on_news();
  } else if (std::holds_alternative<abi::OpenRelay>(parsed.request)) {
    OpenRelay();
  } else if (std::holds_alternative<abi::Resume>(parsed.request) && !is_open()) {
    Resume();
  } else if (const auto* channel = std::get_if<abi::ConnectChannel>(&parsed.request)) {
    TakeChannel(*channel, channel->channel, files);
  } else if (const auto* creation = std::get_if<abi::CreateChannel>(&parsed.request)) {
    TakeChannel(*creation, creation->channel, files);
  } else if (!ServeDirect(parsed.request, memory, files)) {
    const auto reply_to = [this, request = parsed.request](const abi::Reply& reply) {
      const auto* destroyed = std::get_if<abi::DestroyChannel>(&request);
      if (destroyed != nullptr && reply.error == 0) channels_.erase(destroyed->channel);
      Reply(reply);
    };
    Execute(parsed.request, std::move(memory), reply_to);
  }
}

Result<SharedMemory, Refusal> Session::FindMemory(const ParsedRequest& parsed,
                                                  std::span<os::UniqueFd> files) {
  const MemoryUse use = UseOf(parsed.request);
  if (use != MemoryUse::kRing && parsed.extents.size() == 1 &&
      parsed.extents[0].kind == abi::ExtentKind::kDmaBuf)
    return TakeDmaBuf(parsed.extents[0], files);
  if (parsed.extents.size() == 1 && parsed.extents[0].kind == abi::ExtentKind::kGathered)
    return gathering_.Take(parsed.extents[0], use);
  if (parsed.extents.size() != 1 || parsed.extents[0].kind != abi::ExtentKind::kRelayed) {
    return setting_.mapper.Map(parsed.extents, files, {use, peer_, Pins(), &recent_mapping_});
  }
  if (!relay_ || use == MemoryUse::kRing)
    return Refusal{EINVAL, "only a region can be relayed, and only once the relay is open"};
  const abi::Extent& extent = parsed.extents[0];
  const auto region = std::make_shared<RelayedRegion>(relay_, abi::RelayedId{extent.source});
  return SharedMemory{.size = extent.length, .mapping = region, .relayed = region.get()};
}

// The kernel checks that it is one, and that the range lies within it.
Result<SharedMemory, Refusal> Session::TakeDmaBuf(const abi::Extent& extent,
                                                  std::span<os::UniqueFd> files) const {
  if (!nic().takes_dma_bufs)
    return Refusal{EOPNOTSUPP,
                   "the host's NIC registers no dma-buf; use --nic mlx5, or host memory"};
  if (extent.source >= files.size())
    return Refusal{EBADF, "an extent names a file that was not sent"};
  const std::shared_ptr<os::UniqueFd> file(new os::UniqueFd(std::move(files[extent.source])),
                                           [&janitor = setting_.janitor](os::UniqueFd* unused) {
                                             janitor.Discard(std::unique_ptr<os::UniqueFd>(unused));
                                           });
  return SharedMemory{.size = extent.length, .mapping = file, .dma_buf = file->get()};
}

void Session::OpenRelay() {
  if (relay_ || !CanRelay()) {
    Reply(Refusal{EOPNOTSUPP, "the relay is open already, or the host's NIC has none"}.ToReply());
    return;
  }
  os::UniqueFd library_end;
  relay_ =
      SocketRelay::Open(setting_.runner.loop(), setting_.janitor, setting_.staging, library_end);
  relay_ ? Reply({}, std::array{library_end.get()}) : Reply(kNoDescriptors.ToReply());
}

bool Session::MakeBells(Bells& bells) {
  Result<os::SocketPair> lifeline = os::MakeSocketPair(SOCK_STREAM);
  if (!lifeline) return false;
  // The container could send it descriptors, which would be slow to close.
  shutdown(lifeline->near.get(), SHUT_RD);
  bells.lifeline = std::move(*lifeline);
  bells.doorbell = setting_.runner.loop().AddEdges(
      os::UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      [this] { setting_.runner.shard().OnDoorbell(setting_.context); });
  return bells.doorbell != nullptr;
}

void Session::Greet(RailId rail, SharedMemory doorbell_page) {
  Bells bells;
  if (!MakeBells(bells)) {
    Reply(kNoDescriptors.ToReply());
    return;
  }
  const abi::Reply reply = setting_.runner.shard().OpenContext(setting_.container, setting_.context,
                                                               std::move(doorbell_page), rail);
  if (reply.error != 0) {
    Reply(reply);
    return;
  }
  Reply(reply, std::array{bells.doorbell->fd(), bells.lifeline.far.get()});
  has_context_ = true;
  doorbell_ = std::move(bells.doorbell);
  lifeline_ = std::move(bells.lifeline.near);
}

void Session::TakeChannel(const abi::Request& request, ChannelHandle channel,
                          std::span<os::UniqueFd> files) {
  if (files.size() != 1 || !os::IsEndOfSocketPair(files[0].get())) {
    Reply(Refusal{EINVAL, "a channel must be one end of an unnamed pair of stream sockets"}
              .ToReply());
    return;
  }
  const Usage usage = setting_.runner.shard().Report(setting_.container).usage;
  if (std::holds_alternative<abi::CreateChannel>(request) &&
      IsInReserve(files[0].get(), usage.contexts, usage.channels)) {
    return Reply(kPastDescriptorReserve.ToReply());
  }
  const auto end = std::make_shared<os::UniqueFd>(std::move(files[0]));
  Execute(request, {}, [this, channel, end](const abi::Reply& reply) {
    if (reply.error == 0) std::swap(channels_[channel], *end);
    if (*end) setting_.janitor.Discard(std::move(*end));
    Reply(reply);
  });
}

void Session::Resume() {
  const auto bells = std::make_shared<Bells>();
  if (!MakeBells(*bells)) {
    Reply(kNoDescriptors.ToReply());
    return;
  }
  Execute(abi::Resume{}, {}, [this, bells](const abi::Reply& reply) {
    if (reply.error != 0) return Reply(reply);
    Reply(reply, std::array{bells->doorbell->fd(), bells->lifeline.far.get()});
    doorbell_ = std::move(bells->doorbell);
    lifeline_ = std::move(bells->lifeline.near);
  });
}

void Session::Execute(const abi::Request& request, SharedMemory memory, Shard::ReplyTo reply) {
  serving_ = true;
  setting_.runner.shard().Execute(setting_.context, request, std::move(memory), std::move(reply));
}

void Session::Reply(abi::Reply reply, std::span<const int> descriptors) {
  reply.has_relay = CanRelay();
  reply.takes_dma_bufs = nic().takes_dma_bufs && !setting_.is_machine;
  serving_ = false;
  if (reply.error != 0 && has_context_ && !is_open() && setting_.admission.on_failed_return)
    setting_.admission.on_failed_return(reply.reason.data());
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
