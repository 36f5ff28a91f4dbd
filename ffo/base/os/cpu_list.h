// Lists of CPUs as sysfs writes them, such as "0-15,32-47".
#pragma once

#include <sched.h>

#include <optional>
#include <string_view>
#include <vector>

namespace freeflow::os {

// In the order written. None if it is malformed or empty, or names a CPU twice.
std::optional<std::vector<unsigned>> ReadCpuList(std::string_view list);

// Confines this thread to those of them that it may use now. With no such, it does nothing.
void KeepToCpus(std::string_view list);

}  // namespace freeflow::os
