// Builds the messages that answer one netlink request.
#pragma once

#include <linux/netlink.h>

#include <cstring>
#include <deque>
#include <string>
#include <string_view>
#include <type_traits>

namespace freeflow::ffl {

class Messages {
 public:
  // `port` is that of the asking socket.
  Messages(const nlmsghdr& request, uint32_t port) : request_(request), port_(port) {}

  bool is_dump() const { return (request_.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP; }

  // `fill` adds the attributes.
  void Add(auto fill) {
    Begin(request_.nlmsg_type, is_dump() ? NLM_F_MULTI : 0);
    fill();
    SetLength<uint32_t>(0);
  }
  void Nest(uint16_t type, auto fill) {
    const size_t start = packets_.back().size();
    Append(nlattr{0, type});
    fill();
    SetLength<uint16_t>(start);
  }
  template <typename Number>
    requires std::is_integral_v<Number>
  void Put(uint16_t type, Number value) {
    PutBytes(type, {reinterpret_cast<const char*>(&value), sizeof value});
  }
  void Put(uint16_t type, const std::string& text) {
    PutBytes(type, {text.c_str(), text.size() + 1});
  }
  void PutBytes(uint16_t type, std::string_view bytes) {
    Append(nlattr{static_cast<uint16_t>(NLA_HDRLEN + bytes.size()), type});
    packets_.back().append(bytes).append(NLA_ALIGN(bytes.size()) - bytes.size(), '\0');
  }

  // `error` is an errno value, or 0.
  std::deque<std::string> Finish(int error) {
    if (error == 0 && is_dump()) {
      Begin(NLMSG_DONE, NLM_F_MULTI);
      Append(0);
    } else if (error != 0 || (request_.nlmsg_flags & NLM_F_ACK) != 0) {
      Begin(NLMSG_ERROR, 0);
      Append(nlmsgerr{-error, request_});
    }
    if (!packets_.empty()) SetLength<uint32_t>(0);
    return std::move(packets_);
  }

 private:
  void Begin(uint16_t type, uint16_t flags) {
    packets_.emplace_back();
    Append(nlmsghdr{0, type, flags, request_.nlmsg_seq, port_});
  }
  void Append(const auto& value) {
    packets_.back().append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  // Of what starts there and ends here.
  template <typename Length>
  void SetLength(size_t start) {
    const auto length = static_cast<Length>(packets_.back().size() - start);
    std::memcpy(&packets_.back()[start], &length, sizeof length);
  }

  nlmsghdr request_;
  uint32_t port_;
  std::deque<std::string> packets_;  // one for each message
};

}  // namespace freeflow::ffl
