// Reads a policy file: YAML, or JSON. docs/policy.md describes it.
#pragma once

#include <string>
#include <vector>

#include "core/types/result.h"
#include "ffo/client/records.h"
#include "ffo/policy/document.h"

namespace freeflow::ffo {

inline constexpr uint64_t kPolicyFileVersion = 1;
inline constexpr size_t kMaxPolicyFileBytes = size_t{8} << 20;
inline constexpr std::array<std::string_view, 3> kPriorityNames = {"low", "normal", "high"};

struct PolicyFile {
  records::Policy policy;
  std::vector<std::string> warnings;
};

// A failure has one line for each fault. Those and the warnings start with "NAME:LINE: ".
Result<PolicyFile> ReadPolicy(const std::string& name, const std::string& text);
// The same for a policy that is part of another document.
Result<PolicyFile> ReadPolicy(const std::string& name, const Document::Value& root);

}  // namespace freeflow::ffo
