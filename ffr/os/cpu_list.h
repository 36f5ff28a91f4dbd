// Lists of CPUs as sysfs writes them, such as "0-15,32-47".
#pragma once

#include <sched.h>

#include <string_view>

namespace freeflow::os {

cpu_set_t ParseCpuList(std::string_view list);

// Confines this thread to those of them that it may use now. With no such, it does nothing.
void KeepToCpus(std::string_view list);

}  // namespace freeflow::os
