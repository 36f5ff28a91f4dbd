// What `--store` names: the members of an etcd cluster.
#pragma once

#include <string>
#include <vector>

#include "core/types/result.h"

namespace freeflow::ffo {

struct StoreUrl {
  struct Member {
    std::string host;  // an IPv6 address has no brackets
    std::string port;
  };

  // "etcd://HOST[:PORT],..." or "etcds://...".
  static Result<StoreUrl> Parse(const std::string& text);

  // Such as "https://192.0.2.1:2379".
  std::vector<std::string> HttpUrls() const;

  std::vector<Member> members;
  bool on_loopback = true;
  bool uses_tls = false;  // always, off loopback
};

}  // namespace freeflow::ffo
