// Reads a text file of numbers in columns, with a complaint that names the line of the first fault.
// Blank lines are skipped, and so is what follows a #. A failure starts with "NAME:LINE: ".
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/types/result.h"

namespace freeflow::sim {

// Such as 0.5, 1e-3 or 2%. Finite, and not negative.
std::optional<double> ParseReal(std::string_view text);
// From 0 to 1. The failure's message goes after the quoted text.
Result<double> ParseFraction(std::string_view text);

using Warnings = std::vector<std::string>;

class Rows {
 public:
  Rows(std::string name, std::string_view text);

  // False at the end, and after a fault.
  bool Next();
  const std::vector<std::string_view>& words() const { return words_; }
  int line() const { return line_; }
  bool StartsWithNumber() const { return ParseReal(words_[0]).has_value(); }
  bool IsNumbers() const;
  // Calls `read` at each of the rows that `count_line` has declared. Notes may follow them.
  void ReadDeclared(uint64_t count, int count_line, std::string_view what,
                    const std::function<void()>& read, Warnings& warnings);

  // Each is a fault, and gives 0 or false, unless the row is so. `columns` names them.
  bool HasColumns(size_t count, std::string_view columns);
  uint64_t Whole(size_t column, std::string_view what, uint64_t least, uint64_t most);
  double Real(size_t column, std::string_view what, double most);

  // The first one counts.
  void Complain(const std::string& message, std::optional<int> line = {});
  void Complain(size_t column, std::string_view what, const std::string& problem);
  std::string Place() const { return name_ + ":" + std::to_string(line_) + ": "; }
  const Result<>& outcome() const { return outcome_; }

 private:
  std::string name_;
  std::string_view rest_;
  std::vector<std::string_view> words_;
  int line_ = 0;
  Result<> outcome_;
};

}  // namespace freeflow::sim
