#include "tools/freeflow/commands/manual.h"

#include <fmt/format.h>

#include <sstream>

#include "tools/freeflow/host/version.h"

namespace freeflow::cli {
namespace {

std::vector<const CLI::App*> ListedCommands(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

std::string Roff(const std::string& text) {
  std::string escaped;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    escaped += "\\&";
    for (const char c : line) escaped += c == '-' ? "\\-" : std::string(c == '\\' ? 2 : 1, c);
    escaped += '\n';
  }
  return escaped;
}

// A footer's paragraphs are prose, unless they have indented lines.
std::string FooterAsRoff(const CLI::App& command) {
  std::string page;
  const std::string footer = command.get_footer();
  for (size_t at = 0, end = 0; at < footer.size(); at = end + 2) {
    end = std::min(footer.find("\n\n", at), footer.size());
    const std::string paragraph = footer.substr(at, end - at);
    const bool is_prose = paragraph.find("\n  ") == std::string::npos;
    page += ".PP\n" + (is_prose ? Roff(paragraph) : ".EX\n" + Roff(paragraph) + ".EE\n");
  }
  return page;
}

// NOLINTNEXTLINE(misc-no-recursion): commands are two deep
std::string SectionsOf(const CLI::App& parent, const std::string& prefix) {
  std::string page;
  for (const CLI::App* command : ListedCommands(parent)) {
    const std::string name = prefix + " " + command->get_name();
    page += ".SS\n" + Roff(name) + Roff(command->get_description() + ".");
    for (const CLI::Option* option : command->get_options()) {
      if (option == command->get_help_ptr()) continue;
      const std::string type = option->get_expected_min() == 0 ? "" : option->get_type_name();
      page += ".TP\n.B\n" + Roff(option->get_name(true, true) + " " + type) +
              Roff(option->get_description());
    }
    page += FooterAsRoff(*command) + SectionsOf(*command, name);
  }
  return page;
}

// CLI11 describes a choice as "TEXT:{a,b}".
std::vector<std::string> ChoicesOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t brace = type.find('{');
  if (brace == std::string::npos) return {};
  return CLI::detail::split(type.substr(brace + 1, type.find('}') - brace - 1), ',');
}

}  // namespace

std::string ManualOf(const CLI::App& app) {
  return fmt::format(R"(.TH FREEFLOW 1 "" "FreeFlow {}"
.SH NAME
freeflow \- virtual RDMA networking for containers
.SH SYNOPSIS
.B freeflow
.I command
.RI [ option ...]
.SH DESCRIPTION
Gives containers a virtual RDMA NIC with their own address, and enforces a policy on their traffic.
{}.SH COMMANDS
{}.SH SEE ALSO
.BR ffr (8),
.BR ffo (8),
and the manual in
.IR share/doc/freeflow .
)",
                     kVersion, FooterAsRoff(app), SectionsOf(app, "freeflow"));
}

std::vector<std::string> Completions(const CLI::App& app, std::span<char* const> words) {
  const std::string_view typed = words.empty() ? "" : words.back();
  const CLI::App* command = &app;
  const CLI::Option* awaiting = nullptr;  // its value
  for (const std::string word : words.first(std::max<size_t>(words.size(), 1) - 1)) {
    if (word == "--") return {};
    if (std::exchange(awaiting, nullptr) != nullptr) continue;
    const CLI::Option* option =
        word.starts_with('-') ? command->get_option_no_throw(word) : nullptr;
    if (option != nullptr && option->get_expected_min() > 0) awaiting = option;
    for (const CLI::App* next : ListedCommands(*command)) {
      if (next->check_name(word)) command = next;
    }
  }
  std::vector<std::string> candidates;
  if (awaiting != nullptr) {
    candidates = ChoicesOf(*awaiting);
  } else if (typed.starts_with('-')) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) candidates.push_back("--" + name);
    }
  } else {
    for (const CLI::App* next : ListedCommands(*command)) candidates.push_back(next->get_name());
  }
  std::erase_if(candidates, [&](const std::string& word) { return !word.starts_with(typed); });
  return candidates;
}

}  // namespace freeflow::cli
