// The manual page and shell completion. Both come from the command line's own definition.
#pragma once

#include <CLI/CLI.hpp>
#include <span>
#include <string>
#include <vector>

namespace freeflow::cli {

// freeflow(1), in roff.
std::string ManualOf(const CLI::App& app);

// `words` follow the program's name, and the last is the one that is being typed. If nothing fits,
// the shell completes a file's name.
std::vector<std::string> Completions(const CLI::App& app, std::span<char* const> words);

}  // namespace freeflow::cli
