#include "sim/field/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "ffo/base/names/names.h"

namespace freeflow::sim {
namespace {

// With the bytes of a space that does not break.
constexpr std::string_view kSpaces = " \t\u00a0";

}  // namespace

std::optional<double> ParseReal(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool sound = error == std::errc() && end == text.data() + text.size();
  return sound && std::isfinite(value) && value >= 0 ? std::optional(value) : std::nullopt;
}

Result<double> ParseFraction(std::string_view text) {
  const double whole = text.ends_with('%') ? 100 : 1;
  if (whole != 1) text.remove_suffix(text.ends_with(" %") ? 2 : 1);
  const std::optional<double> value = ParseReal(text);
  if (!value || *value > whole) return Failure{"is not from 0 to 1; write it as 0.3 or 30%"};
  return *value / whole;
}

Rows::Rows(std::string name, std::string_view text) : name_(std::move(name)), rest_(text) {
  if (rest_.starts_with("\ufeff")) rest_.remove_prefix(3);
  if (rest_.substr(0, 4).find('\0') != std::string_view::npos)
    Complain("this is not plain text; save it as ASCII or UTF-8", 1);
}

bool Rows::Next() {
  words_.clear();
  while (words_.empty() && !rest_.empty() && outcome_) {
    ++line_;
    std::string_view row = rest_.substr(0, rest_.find_first_of("\r\n"));
    rest_.remove_prefix(row.size());
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : !rest_.empty());
    row = row.substr(0, row.find('#'));
    for (size_t at = row.find_first_not_of(kSpaces); at < row.size();) {
      words_.push_back(row.substr(at, row.find_first_of(kSpaces, at) - at));
      at = row.find_first_not_of(kSpaces, at + words_.back().size());
    }
  }
  return !words_.empty();
}

bool Rows::IsNumbers() const {
  return std::ranges::all_of(words_, [](auto word) { return ParseReal(word).has_value(); });
}

void Rows::ReadDeclared(uint64_t count, int count_line, std::string_view what,
                        const std::function<void()>& read, Warnings& warnings) {
  size_t columns = 0;
  for (uint64_t i = 0; i < count && outcome_; ++i) {
    const bool more = Next();
    if (!more || !StartsWithNumber()) {
      const std::string after =
          more ? fmt::format("line {}, which is no such row", line_) : std::string("the end");
      return Complain(fmt::format("this declares {} {}, but {} come before {}; correct the "
                                  "count or the rows",
                                  count, what, i, after),
                      count_line);
    }
    columns = words_.size();
    read();
  }
  if (Next() && words_.size() == columns && StartsWithNumber())
    warnings.push_back(
        fmt::format("{}this row and any after it are left out, since line {} "
                    "declares {} {}",
                    Place(), count_line, count, what));
}

bool Rows::HasColumns(size_t count, std::string_view columns) {
  if (words_.size() != count)
    Complain(fmt::format("expected `{}`, with spaces between, and found {} values", columns,
                         words_.size()));
  return outcome_.has_value();
}

uint64_t Rows::Whole(size_t column, std::string_view what, uint64_t least, uint64_t most) {
  const std::optional<double> value = ParseReal(words_[column]);
  if (value && *value == std::floor(*value) && *value >= static_cast<double>(least) &&
      *value <= static_cast<double>(most))
    return static_cast<uint64_t>(*value);
  Complain(column, what, fmt::format("is not a whole number from {} to {}", least, most));
  return 0;
}

double Rows::Real(size_t column, std::string_view what, double most) {
  const std::optional<double> value = ParseReal(words_[column]);
  if (value && *value <= most) return *value;
  Complain(column, what, fmt::format("is not a number from 0 to {}, such as 0.5", most));
  return 0;
}

void Rows::Complain(const std::string& message, std::optional<int> line) {
  if (outcome_)
    outcome_ = Failure{fmt::format("{}:{}: {}", name_, std::max(line.value_or(line_), 1), message)};
}

void Rows::Complain(size_t column, std::string_view what, const std::string& problem) {
  Complain(fmt::format("{} {} {}", what, ffo::Quoted(words_[column]), problem));
}

}  // namespace freeflow::sim
