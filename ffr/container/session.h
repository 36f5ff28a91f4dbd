// One connection to a container's socket, and so one context: carries its requests to the shard,
// and replies, doorbells and events between them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/host/request_parser.h"
#include "ffr/keeper/keeper.h"
#include "ffr/loop/janitor.h"
#include "ffr/memory/gathering.h"
#include "ffr/memory/memory_mapper.h"
#include "ffr/memory/socket_relay.h"
#include "ffr/shard/exports.h"
#include "ffr/shard/shard_runner.h"

namespace freeflow::router {

// What a container's sessions and its migration know of each other.
struct Admission {
  bool is_closed = false;                  // to new contexts
  bool awaits_retry = false;               // the same, between two tries of a restart
  std::map<ContextId, ContextId> awaited;  // by token
  std::function<void()> on_news;           // a session has come to rest, or ended
  std::function<void(const std::string& why)> on_failed_return;
};

class Session final : public EventSink {
 public:
  struct Setting {
    ShardRunner& runner;
    Janitor& janitor;
    MemoryMapper& mapper;
    Exports& exports;
    Keeper& keeper;
    std::shared_ptr<StagingBudget> staging;
    ContainerId container;
    ContextId context;
    Admission& admission;
    // The session is that of another context from now on, which is returning.
    std::function<void(ContextId)> rename;
    // Destroys the session. `fault` is empty if the program simply went.
    std::function<void(std::string_view fault)> end;
    // For the requests of core/abi/inquiry.h.
    std::function<void(const abi::ReportRefusal&)> note_refusal;
    std::function<abi::ObjectList(const abi::ObjectId& from)> list_objects;
    bool is_machine;  // the container is a virtual machine
  };

  // Null if the router is out of resources.
  static std::unique_ptr<Session> Start(Setting setting, os::UniqueFd connection);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  bool WriteEvent(ChannelHandle channel, std::span<const std::byte> record) override;
  void OnDeviceFailed() override { End({}); }

  ContextId context() const { return setting_.context; }
  // Its program has been greeted, or has resumed.
  bool is_open() const { return doorbell_ != nullptr; }
  // Does nothing unless it is open.
  void Notify(abi::Notice::Kind kind);
  bool is_at_rest() const { return rests_owed_ == 0; }
  // The context outlasts the session.
  void LetGo() { has_context_ = false; }

 private:
  struct Bells;

  explicit Session(Setting setting) : setting_(std::move(setting)) {}

  void OnRequest();

  void Serve(const ParsedRequest& parsed, std::span<os::UniqueFd> files);
  // False if it is no request of core/abi/inquiry.h.
  bool ServeInquiry(const abi::Request& request);
  void Gather(const abi::GatherPages& request, std::span<const abi::Extent> extents,
              std::span<os::UniqueFd> files);
  Verdict Admit(const abi::Request& request);
  Result<SharedMemory, Refusal> FindMemory(const ParsedRequest& parsed,
                                           std::span<os::UniqueFd> files);
  Result<SharedMemory, Refusal> TakeDmaBuf(const abi::Extent& extent,
                                           std::span<os::UniqueFd> files) const;
  const nic::Capabilities& nic() const { return setting_.runner.shard().capabilities(); }
  bool Pins() const { return !nic().takes_relayed_memory; }
  bool CanRelay() const { return !Pins() && !setting_.is_machine; }
  void OpenRelay();
  // False if it is no request about a direct path.
  bool ServeDirect(const abi::Request& request, SharedMemory& memory,
                   std::span<os::UniqueFd> files);
  void GiveCard();
  void TakeExport(SharedMemory memory, std::span<os::UniqueFd> files);
  void GiveExport(const abi::FetchExport& request);
  bool MakeBells(Bells& bells);
  void Greet(RailId rail, SharedMemory doorbell_page);
  void TakeChannel(const abi::Request& request, ChannelHandle channel,
                   std::span<os::UniqueFd> files);
  void Resume();
  void Execute(const abi::Request& request, SharedMemory memory, Shard::ReplyTo reply);
  void Reply(abi::Reply reply, std::span<const int> descriptors = {});
  void End(std::string_view fault) const;

  Setting setting_;
  Credentials peer_;
  std::unique_ptr<EventLoop::Watch> control_;
  std::unique_ptr<EventLoop::Watch> doorbell_;  // set once the context is open
  os::UniqueFd lifeline_;
  std::shared_ptr<SocketRelay> relay_;
  std::shared_ptr<void> recent_mapping_;
  Gathering gathering_;
  std::shared_ptr<const Exports::Files> export_;
  std::shared_ptr<void> kept_;
  std::map<ChannelHandle, os::UniqueFd> channels_;
  bool serving_ = false;
  bool has_context_ = false;
  uint32_t rests_owed_ = 0;
};

}  // namespace freeflow::router
