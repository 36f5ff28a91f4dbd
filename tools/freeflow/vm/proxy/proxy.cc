#include "tools/freeflow/vm/proxy/proxy.h"

#include <iostream>

namespace freeflow::vm {
namespace {

constexpr std::chrono::seconds kTreeInterval{1};
// Above the router's own limit, which a program is told of.
constexpr size_t kMaxContexts = 2 * abi::Limits{}.contexts;
constexpr size_t kMaxWaitingRuns = 4 * size_t{kMaxRuns};
constexpr size_t kMaxUnreadBytes = size_t{16} << 20;
constexpr uint64_t kFaultsPrinted = 10;

}  // namespace

Proxy::Proxy(EventLoop& loop, Setting setting, os::UniqueFd guest)
    : loop_(loop),
      setting_(std::move(setting)),
      wire_(loop, std::move(guest), std::bind_front(&Proxy::OnFrame, this), [this] { EndAll({}); }),
      tree_ticker_(loop, [this] { SendTree(); }) {}

void Proxy::OnFrame(std::string_view bytes) {
  frames::FromGuest frame;
  if (!frame.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) frame.Clear();
  if (frame.has_greeting()) return OnGreeting(frame.greeting());
  if (!is_welcome_) return;
  if (frame.has_request()) return OnRequest(frame.request());
  if (!frame.has_doorbell() && !frame.has_hang_up()) return OnFault("it sent a malformed frame");
  // A frame may cross the news that its context has ended.
  const auto found = contexts_.find(frame.has_doorbell() ? frame.doorbell() : frame.hang_up());
  if (found == contexts_.end()) return;
  frame.has_doorbell() ? found->second->RingDoorbell() : found->second->HangUp();
}

void Proxy::OnGreeting(const frames::Greeting& greeting) {
  frames::FromHost frame;
  *frame.mutable_welcome() = setting_.welcome;
  frame.mutable_welcome()->set_nonce(greeting.nonce());
  if (greeting.version() != kVersion)
    frame.mutable_welcome()->set_error("the host speaks version " + std::to_string(kVersion) +
                                       " of the protocol between host and guest; install the "
                                       "host's release of FreeFlow in the guest");
  wire_.DropUnsent();  // the guest ignores all before this welcome
  EndAll(std::move(frame));
}

void Proxy::OnRequest(const frames::Request& request) {
  const auto found = contexts_.find(request.context());
  Context* context = found == contexts_.end() ? nullptr : found->second.get();
  if (context != nullptr && (request.is_first() || context->is_busy()))
    return OnFault("it sent a request out of turn");
  if (request.is_first()) context = Open(request.context());
  if (context == nullptr) return;
  size_t runs = request.memory().first_pages_size();
  for (const auto& [id, other] : contexts_) runs += other->waiting_runs();
  context->Forward(
      runs <= kMaxWaitingRuns
          ? CheckRequest(request, setting_.layout)
          : Refusal{
                ENOMEM,
                "the virtual machine is registering too many scattered pages at once; try again"});
}

Context* Proxy::Open(uint64_t id) {
  std::unique_ptr<Context> context =
      contexts_.size() == kMaxContexts
          ? nullptr
          : Context::Open({loop_, setting_.folder, setting_.ram, id,
                           std::bind_front(&Proxy::Tell, this), [this, id] { OnEnded(id); }});
  if (context) return (contexts_[id] = std::move(context)).get();
  OnEnded(id);
  return nullptr;
}

void Proxy::OnEnded(uint64_t id) {
  contexts_.erase(id);
  frames::FromHost frame;
  frame.set_ended(id);
  Tell(frame);
  SendIfAllEnded();
}

void Proxy::OnFault(const std::string& fault) {
  if (++faults_ <= kFaultsPrinted)
    std::cerr << "freeflow: the guest's devices have failed, since " + fault + '\n';
  Reset(fault);
}

void Proxy::Reset(const std::string& why) {
  if (!is_welcome_) return;
  frames::FromHost frame;
  frame.set_reset(why);
  EndAll(std::move(frame));
}

void Proxy::EndAll(std::optional<frames::FromHost> afterwards) {
  is_welcome_ = false;
  when_all_ended_ = std::move(afterwards);
  for (const auto& [id, context] : contexts_) context->HangUp();
  SendIfAllEnded();
}

void Proxy::SendIfAllEnded() {
  if (!contexts_.empty() || !when_all_ended_) return;
  frames::FromHost frame = *std::exchange(when_all_ended_, std::nullopt);
  wire_.Send(frame);
  is_welcome_ = frame.has_welcome() && frame.welcome().error().empty();
  tree_ = {};
  SendTree();
  frame.set_tree_is_whole(true);
  Tell(frame);
}

void Proxy::Tell(const frames::FromHost& frame) {
  if (is_welcome_) wire_.Send(frame);
  if (is_welcome_ && wire_.unsent_bytes() > kMaxUnreadBytes) OnFault("it does not read its port");
}

// A guest that is paused gets the changes when it reads again.
void Proxy::SendTree() {
  if (!is_welcome_) return;
  tree_ticker_.StartOnce(kTreeInterval);
  if (wire_.unsent_bytes() > kMaxUnreadBytes / 16) return;
  frames::FromHost frame;
  for (frames::TreeEntry& change : tree_.ReadChanges(setting_.folder)) {
    *frame.mutable_entry() = std::move(change);
    Tell(frame);
  }
}

}  // namespace freeflow::vm
