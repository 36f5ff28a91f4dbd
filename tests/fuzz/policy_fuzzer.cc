// Any bytes as a policy file. What is accepted must mean the same after `export` and `apply`.
#include <cstdlib>

#include "ffo/policy/reader.h"
#include "ffo/policy/writer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace ffo = freeflow::ffo;
  const auto file = ffo::ReadPolicy("p", std::string(data, data + size));
  if (!file) return 0;
  for (const auto& tenant : file->policy.tenants()) ffo::RulesOf(file->policy, &tenant);
  for (const std::string& text :
       {ffo::PolicyAsYaml(file->policy), ffo::PolicyAsJson(file->policy)}) {
    const auto again = ffo::ReadPolicy("p", text);
    if (!again || again->policy.SerializeAsString() != file->policy.SerializeAsString())
      std::abort();
  }
  return 0;
}
