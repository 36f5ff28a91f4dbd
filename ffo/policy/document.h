// The parts of a YAML document, read with complaints that name their lines.
#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/types/result.h"

namespace freeflow::ffo {

class Document {
 public:
  struct Value {
    YAML::Node node;
    std::string key;  // the one that it is under
    int line = 0;
  };
  using Handler = std::function<void(const Value&)>;
  using Parser = Result<uint64_t> (*)(std::string_view);  // as in units.h
  using Fields = std::vector<std::pair<std::string_view, Handler>>;

  explicit Document(std::string name) : name_(std::move(name)) {}

  // None, with a complaint, unless it is one document with something in it. `least` says what
  // to write in an empty one.
  std::optional<Value> Load(std::string text, std::string_view least);

  // `what` is such as "a tenant". The handlers are called in the order of the file.
  void ReadMap(const Value& value, std::string_view what, const Fields& fields,
               std::string_view required = {});
  // A key with no value is an empty list.
  void ReadList(const Value& value, size_t most, const Handler& read_item);
  std::optional<std::string> ReadText(const Value& value);
  // The place of the word among `words`, in any case.
  std::optional<size_t> ReadChoice(const Value& value, const std::vector<std::string_view>& words);
  bool ReadSwitch(const Value& value);

  Handler List(size_t most, const Handler& read_item);
  Handler Number(Parser parse, uint64_t least, uint64_t most,
                 const std::function<void(uint64_t)>& set);

  void Complain(const Value& value, const std::string& message);
  // One that names its own file and line.
  void Adopt(const Failure& failure);
  void Warn(const Value& value, const std::string& message);

  const std::string& name() const { return name_; }
  Result<> outcome() const;
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::string name_;
  std::vector<std::string> complaints_;
  std::vector<std::string> warnings_;
  size_t items_ = 0;
};

}  // namespace freeflow::ffo
