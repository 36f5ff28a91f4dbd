#include "ffl/memory/proc_text.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>

namespace freeflow::ffl {
namespace {

// Takes a number and the one character after it.
uint64_t TakeNumber(std::string_view& text, int base) {
  uint64_t value = 0;
  const char* rest = std::from_chars(text.begin(), text.end(), value, base).ptr;
  text.remove_prefix(std::min<size_t>(rest - text.begin() + 1, text.size()));
  return value;
}

}  // namespace

Mapping ParseMapsLine(std::string_view line) {
  Mapping mapping;
  mapping.start = TakeNumber(line, 16);
  mapping.end = TakeNumber(line, 16);
  if (line.size() < 5) return {};
  mapping.protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
                       (line[2] == 'x' ? PROT_EXEC : 0);
  mapping.shared = line[3] == 's';
  line.remove_prefix(5);
  mapping.offset = TakeNumber(line, 16);
  const uint64_t major_number = TakeNumber(line, 16);
  mapping.file.device = makedev(major_number, TakeNumber(line, 16));
  mapping.file.inode = TakeNumber(line, 10);
  mapping.name = line.substr(std::min(line.find_first_not_of(' '), line.size()));
  // The text does not say, so this is right only for the usual size of huge page.
  mapping.page_bytes = mapping.name.starts_with("/anon_hugepage") ? uint64_t{2} << 20 : kPageSize;
  return mapping;
}

bool StatShowsUserCode(std::string_view stat) {
  constexpr uint64_t kIoWorker = 0x10;  // PF_IO_WORKER
  stat.remove_prefix(stat.rfind(')') + 1);
  if (stat.starts_with(" Z") || stat.starts_with(" X")) return false;
  for (int spaces = 0; spaces < 7; ++spaces) stat.remove_prefix(stat.find(' ') + 1);
  return (TakeNumber(stat, 10) & kIoWorker) == 0;
}

}  // namespace freeflow::ffl
