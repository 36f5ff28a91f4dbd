#include "ffr/os/cpu_list.h"

#include <charconv>

namespace freeflow::os {

cpu_set_t ParseCpuList(std::string_view list) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const char* at = list.begin(); at != list.end();) {
    unsigned first = CPU_SETSIZE;
    at = std::from_chars(at, list.end(), first).ptr;
    unsigned last = first;
    if (at != list.end() && *at == '-') at = std::from_chars(at + 1, list.end(), last).ptr;
    for (unsigned cpu = first; cpu <= last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
    if (at != list.end()) ++at;
  }
  return cpus;
}

void KeepToCpus(std::string_view list) {
  cpu_set_t cpus = ParseCpuList(list);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  CPU_AND(&cpus, &cpus, &allowed);
  if (CPU_COUNT(&cpus) != 0) sched_setaffinity(0, sizeof cpus, &cpus);
}

}  // namespace freeflow::os
