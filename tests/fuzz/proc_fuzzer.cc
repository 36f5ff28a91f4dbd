// Any bytes as a line of /proc, and as the name of a file or a thread inside a sound one.
#include <cstdlib>

#include "ffl/memory/proc/proc_text.h"

namespace freeflow::test {
namespace {

void FuzzProc(const std::string& text) {
  ffl::ParseMapsLine(text);
  ffl::ParseThreadStat(text);
  ffl::ParseBlockedCall(text);
  ffl::FieldOf(text, "name");

  const std::string line = "1000-3000 rw-s 00002000 00:01 42    /" + text;
  const ffl::Mapping mapping = ffl::ParseMapsLine(line);
  if (mapping.length() != 0x2000 || mapping.file.inode != 42 || mapping.name != '/' + text)
    std::abort();
  using Kind = ffl::ThreadStat::Kind;
  const auto kind = [&](const char* rest) {
    return ffl::ParseThreadStat("7 (" + text + rest).kind;
  };
  if (kind(") S 1 7 7 0 -1 4194304 0") != Kind::kUser ||
      kind(") S 1 7 7 0 -1 4194320 0") == Kind::kUser ||
      kind(") Z 1 7 7 0 -1 4194304 0") != Kind::kEnded)
    std::abort();
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::FuzzProc({data, data + size});
  return 0;
}
