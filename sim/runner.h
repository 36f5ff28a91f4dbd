// Runs jobs side by side, each in a process of its own, since ns-3 has one simulator in a process.
// Their progress goes to stderr.
#pragma once

#include <functional>
#include <string>

#include "core/types/result.h"

namespace freeflow::sim {

using Progress = std::function<void(double part_done)>;
using Job = std::function<Result<>(size_t index, const Progress&)>;

// The first failure ends the rest.
Result<> RunJobs(size_t count, size_t at_once, const Job& job);

// What has ended a process that did not exit with 0, such as "was killed (Segmentation fault)".
std::string DescribeEnd(int wait_status);

}  // namespace freeflow::sim
