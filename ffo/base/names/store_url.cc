#include "ffo/base/names/store_url.h"

#include <fmt/format.h>

#include <charconv>
#include <sstream>

#include "ffo/base/names/address_text.h"
#include "ffo/base/names/names.h"

namespace freeflow::ffo {
namespace {

constexpr size_t kMaxMembers = 15;

// Takes a scheme off `text`. None if it has neither.
std::optional<bool> TakeScheme(std::string& text) {
  const bool secure = text.starts_with("etcds://");
  if (!secure && !text.starts_with("etcd://")) return std::nullopt;
  text.erase(0, text.find("//") + 2);
  return secure;
}

std::optional<StoreUrl::Member> ParseMember(std::string text) {
  if (text.ends_with('/')) text.pop_back();
  StoreUrl::Member member{text, "2379"};
  if (const size_t colon = text.rfind(':'); colon != std::string::npos && !text.ends_with(']'))
    member = {text.substr(0, colon), text.substr(colon + 1)};
  uint16_t port = 0;
  const char* end = member.port.data() + member.port.size();
  if (std::from_chars(member.port.data(), end, port).ptr != end || port == 0) return std::nullopt;
  if (member.host.starts_with('[') && member.host.ends_with(']')) {
    member.host = member.host.substr(1, member.host.size() - 2);
    return ParseAddress(member.host) ? std::optional(member) : std::nullopt;
  }
  return CheckName("host", member.host) ? std::optional(member) : std::nullopt;
}

}  // namespace

Result<StoreUrl> StoreUrl::Parse(const std::string& text) {
  const Failure malformed{
      "--store " + Quoted(text) +
      " names no store; write it as etcd://HOST:PORT, with up to 15 members between commas"};
  StoreUrl url;
  std::istringstream list(text);
  for (std::string item; std::getline(list, item, ',');) {
    const std::optional<bool> secure = TakeScheme(item);
    const std::optional<Member> member = ParseMember(item);
    if (!member || (!secure && url.members.empty())) return malformed;
    const std::optional<Gid> address = ParseAddress(member->host);
    url.on_loopback &=
        member->host == "localhost" || member->host == "::1" || (address && IsLoopback(*address));
    url.uses_tls |= secure == true || !url.on_loopback;
    url.members.push_back(*member);
  }
  if (url.members.empty() || url.members.size() > kMaxMembers) return malformed;
  return url;
}

std::vector<std::string> StoreUrl::HttpUrls() const {
  std::vector<std::string> urls;
  urls.reserve(members.size());
  for (const auto& [host, port] : members) {
    urls.push_back(fmt::format("{}://{}:{}", uses_tls ? "https" : "http",
                               host.find(':') == std::string::npos ? host : "[" + host + "]",
                               port));
  }
  return urls;
}

}  // namespace freeflow::ffo
