// The subcommands, each with what carries it out.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <map>

#include "core/types/result.h"

namespace freeflow::cli {

using Commands = std::map<CLI::App*, std::function<Result<int>()>>;

}  // namespace freeflow::cli
