// A scenario's YAML, and the files that it names: what the readers of its parts share.
#pragma once

#include <filesystem>
#include <map>

#include "ffo/policy/document.h"
#include "ffo/policy/units.h"
#include "sim/field/rows.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

// Each is read once, so all runs of a sweep see the same, and a pipe works.
class Files {
 public:
  // The text lives as long as this does.
  Result<std::string_view> Read(const std::string& path);

 private:
  std::map<std::string, std::string> texts_;
};

class Source : public ffo::Document {
 public:
  struct File {
    std::string path;
    std::string_view text;
  };

  // Paths in it are relative to `folder`.
  Source(std::string name, std::filesystem::path folder, Files& files)
      : Document(std::move(name)), folder_(std::move(folder)), files_(files) {}

  std::optional<File> ReadNamedFile(const Value& value);
  // A map's value for that key, before the map is read.
  static std::optional<Value> Peek(const Value& map, const std::string& key);

  template <typename Target>
  Handler Count(Target& target, uint64_t least, uint64_t most) {
    return Into(target, ffo::ParseCount, least, most);
  }
  template <typename Target>
  Handler Size(Target& target, uint64_t least, uint64_t most) {
    return Into(target, ffo::ParseSize, least, most);
  }
  Handler Rate(uint64_t& target, uint64_t least = kLeastLinkBits) {
    return Into(target, ffo::ParseRate, least, kMostLinkBits);
  }
  template <typename Target>
  Handler Span(Target& target, Picos least = {}, Picos most = kLongestTime) {
    return Number(ffo::ParseDuration, least.count(), most.count(),
                  [&](uint64_t picos) { target = Picos(picos); });
  }
  template <typename Target>
  Handler Fraction(Target& target, bool may_be_0 = true) {
    return [=, this, &target](const Value& value) { target = ReadFraction(value, may_be_0); };
  }
  Handler Text(std::string& target);
  template <typename Target>
  Handler Switch(Target& target) {
    return [this, &target](const Value& value) { target = ReadSwitch(value); };
  }
  // The target gets the word's index.
  template <typename Target>
  Handler Choice(Target& target, const std::vector<std::string_view>& words) {
    return [=, this, &target](const Value& value) {
      target = static_cast<Target>(ReadChoice(value, words).value_or(0));
    };
  }
  // The name is one of a table's.
  template <typename Table>
  Handler Among(std::string_view& target, const Table& table) {
    std::vector<std::string_view> names;
    names.reserve(table.size());
    for (const auto& entry : table) names.push_back(entry.name);
    return [=, this, &target](const Value& value) {
      target = names[ReadChoice(value, names).value_or(0)];
    };
  }
  // For a part that can be read only after others.
  static Handler Keep(std::optional<Value>& target) {
    return [&](const Value& value) { target.emplace(value); };
  }

 private:
  template <typename Target>
  Handler Into(Target& target, Parser parse, uint64_t least, uint64_t most) {
    return Number(parse, least, most, [&](uint64_t number) { target = number; });
  }
  double ReadFraction(const Value& value, bool may_be_0);

  std::filesystem::path folder_;
  Files& files_;
};

}  // namespace freeflow::sim
