// One connection to a container's socket, and so one context: carries its requests to the shard,
// and replies, doorbells and events between them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/request_parser.h"
#include "core/shard.h"
#include "ffr/event_loop.h"
#include "ffr/janitor.h"
#include "ffr/memory_mapper.h"

namespace freeflow::router {

class Session {
 public:
  struct Setting {
    EventLoop& loop;
    Shard& shard;
    Janitor& janitor;
    MemoryMapper& mapper;
    ContainerId container;
    ContextId context;
    // Destroys the session. `fault` is empty if the program simply went.
    std::function<void(std::string_view fault)> end;
  };

  // Null if the router is out of resources.
  static std::unique_ptr<Session> Start(Setting setting, os::UniqueFd connection);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  bool WriteEvent(ChannelHandle channel, std::span<const std::byte> record);

 private:
  explicit Session(Setting setting) : setting_(std::move(setting)) {}

  void OnRequest();

  void Serve(const ParsedRequest& parsed, std::span<const os::UniqueFd> files);
  void Greet(SharedMemory doorbell_page);
  void CreateChannel(const abi::CreateChannel& request);
  void Reply(const abi::Reply& reply, std::span<const int> descriptors = {});
  void End(std::string_view fault) const;

  Setting setting_;
  Credentials peer_;
  std::unique_ptr<EventLoop::Watch> control_;
  std::unique_ptr<EventLoop::Watch> doorbell_;  // set once the context is open
  os::UniqueFd lifeline_;
  std::map<ChannelHandle, os::UniqueFd> channels_;
  bool serving_ = false;
};

}  // namespace freeflow::router
