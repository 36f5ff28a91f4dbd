// One program's connection to the agent, and so one context. It keeps the context's pages pinned,
// and its lifeline open, until the host says that the router has let go.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "ffo/base/os/packet_socket.h"
#include "tools/freeflow/vm/agent/pinner.h"
#include "tools/freeflow/vm/link/holdings.h"

namespace freeflow::vm {

class Client : public std::enable_shared_from_this<Client> {
 public:
  struct Setting {
    EventLoop& loop;
    Wire& host;
    Pinner& pinner;
    uint64_t id;
    // It destroys the client, of which the host has never heard.
    std::function<void()> forget;
  };

  Client(Setting setting, os::UniqueFd connection);
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  bool works() const { return control_ != nullptr; }
  void OnReply(std::string_view reply);
  void OnEvents(ChannelHandle channel, std::string_view records);
  // The host gets no further request of it.
  void HangUp();

 private:
  // What an unanswered request has brought.
  struct Call {
    abi::Request request;
    Pinner::Pins pins;
    os::UniqueFd channel;
  };

  void OnRequest();
  Verdict Begin(ParsedRequest request, std::vector<os::UniqueFd>& files);
  Verdict MakeBells();
  void OnPinned(Result<Pinner::Pinned, Refusal> pinned);
  void Forward(frames::Memory* memory);
  void Answer(std::string_view reply, std::span<const int> descriptors = {});

  Setting setting_;
  router::Credentials peer_;
  std::unique_ptr<EventLoop::Watch> control_;  // null once it is hung up
  std::unique_ptr<EventLoop::Watch> doorbell_;
  os::SocketPair lifeline_;
  std::map<ChannelHandle, os::UniqueFd> channels_;
  Holdings<Pinner::Pins> held_;
  std::optional<Call> call_;
  bool is_known_to_host_ = false;
};

}  // namespace freeflow::vm
