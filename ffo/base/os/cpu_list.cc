#include "ffo/base/os/cpu_list.h"

#include <algorithm>
#include <charconv>

namespace freeflow::os {

std::optional<std::vector<unsigned>> ReadCpuList(std::string_view list) {
  if (list.ends_with('\n')) list.remove_suffix(1);
  std::vector<unsigned> cpus;
  for (const char* at = list.begin();; ++at) {
    unsigned first = CPU_SETSIZE;
    at = std::from_chars(at, list.end(), first).ptr;
    unsigned last = first;
    if (at != list.end() && *at == '-') {
      last = CPU_SETSIZE;
      at = std::from_chars(at + 1, list.end(), last).ptr;
    }
    if (first > last || last >= CPU_SETSIZE) return std::nullopt;
    for (unsigned cpu = first; cpu <= last; ++cpu) {
      if (std::ranges::count(cpus, cpu) != 0) return std::nullopt;
      cpus.push_back(cpu);
    }
    if (at == list.end()) return cpus;
    if (*at != ',') return std::nullopt;
  }
}

void KeepToCpus(std::string_view list) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const unsigned cpu : ReadCpuList(list).value_or(std::vector<unsigned>()))
    CPU_SET(cpu, &cpus);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  CPU_AND(&cpus, &cpus, &allowed);
  if (CPU_COUNT(&cpus) != 0) sched_setaffinity(0, sizeof cpus, &cpus);
}

}  // namespace freeflow::os
