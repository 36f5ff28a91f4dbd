#include "ffl/memory/proc/proc_text.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>

namespace freeflow::ffl {

uint64_t TakeNumber(std::string_view& text, int base) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  if (text.starts_with("0x")) text.remove_prefix(2);
  uint64_t value = 0;
  const char* rest = std::from_chars(text.begin(), text.end(), value, base).ptr;
  text.remove_prefix(std::min<size_t>(rest - text.begin() + 1, text.size()));
  return value;
}

std::string_view FieldOf(std::string_view text, std::string_view name) {
  for (size_t end = 0; (end = text.find('\n')) != text.npos;) {
    text.remove_prefix(end + 1);
    const size_t colon = text.find_first_not_of(' ', name.size());
    if (text.starts_with(name) && colon != text.npos && text[colon] == ':')
      return text.substr(colon + 1);
  }
  return {};
}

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

ThreadStat ParseThreadStat(std::string_view stat) {
  constexpr uint64_t kIoThreadFlag = 0x10;  // PF_IO_WORKER
  const auto skip_fields = [&stat](int count) {
    for (; count > 0; --count) stat.remove_prefix(stat.find(' ') + 1);
  };
  const bool is_poller = stat.substr(stat.find('(') + 1).starts_with("iou-sqp");
  stat.remove_prefix(stat.rfind(')') + 1);
  if (stat.empty() || stat.starts_with(" Z") || stat.starts_with(" X")) return {};
  ThreadStat thread{ThreadStat::Kind::kUser, stat.starts_with(" S")};
  skip_fields(7);
  if ((TakeNumber(stat) & kIoThreadFlag) != 0)
    thread.kind = is_poller ? ThreadStat::Kind::kIoPoller : ThreadStat::Kind::kIoWorker;
  skip_fields(29);
  thread.cpu = static_cast<uint32_t>(TakeNumber(stat));
  return thread;
}

std::optional<BlockedCall> ParseBlockedCall(std::string_view text) {
  if (text.empty() || text[0] < '0' || text[0] > '9') return std::nullopt;  // "running", or -1
  const auto number = static_cast<int64_t>(TakeNumber(text));
  for (int argument = 0; argument < 6; ++argument) TakeNumber(text, 16);
  const uint64_t stack_pointer = TakeNumber(text, 16);
  return BlockedCall{number, stack_pointer, TakeNumber(text, 16)};
}

}  // namespace freeflow::ffl
