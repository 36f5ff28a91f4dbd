// The commands that join FreeFlow to container engines.
#pragma once

#include "tools/freeflow/host/commands.h"

namespace freeflow::cli {

void AddEngineCommands(CLI::App& app, Commands& commands);

}  // namespace freeflow::cli
