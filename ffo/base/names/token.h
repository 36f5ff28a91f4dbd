// The secret that all hosts of a cluster share, and the keys that follow from it.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/types/result.h"

namespace freeflow::ffo {

class Token {
 public:
  using Key = std::array<unsigned char, 32>;
  // As PEM.
  struct Credentials {
    std::string authority;
    std::string certificate;
    std::string key;
  };

  static Result<Token> FromFile(const std::filesystem::path& path);
  // Known to all. It serves hosts on loopback.
  static Token Public() { return Token("loopback"); }

  Key KeyFor(std::string_view purpose) const;

  // From the authority that is the same wherever this token is. With `hosts`, which are addresses
  // or DNS names, the certificate also serves a server that is reached at those.
  Result<Credentials> Issue(const std::vector<std::string>& hosts = {}) const;

 private:
  explicit Token(std::string secret) : secret_(std::move(secret)) {}

  std::string secret_;
};

}  // namespace freeflow::ffo
