// The parts of a YAML document, read with complaints that name their lines.
#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ffr/os/result.h"

namespace freeflow::ffo {

class Document {
 public:
  struct Value {
    YAML::Node node;
    std::string key;  // the one that it is under
    int line = 0;
  };
  using Handler = std::function<void(const Value&)>;
  using Fields = std::vector<std::pair<std::string_view, Handler>>;

  explicit Document(std::string name) : name_(std::move(name)) {}

  // None, with a complaint, unless it is one document with something in it.
  std::optional<Value> Load(std::string text);

  // `what` is such as "a tenant". The handlers are called in the order of the file.
  void ReadMap(const Value& value, std::string_view what, const Fields& fields,
               std::string_view required = {});
  // A key with no value is an empty list.
  void ReadList(const Value& value, size_t most, const Handler& read_item);
  std::optional<std::string> ReadText(const Value& value);
  // The place of the word among `words`, in any case.
  std::optional<size_t> ReadChoice(const Value& value, const std::vector<std::string_view>& words);

  void Complain(const Value& value, const std::string& message);
  void Warn(const Value& value, const std::string& message);

  os::MaybeFailure failure() const;
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::string name_;
  std::vector<std::string> complaints_;
  std::vector<std::string> warnings_;
  size_t items_ = 0;
};

}  // namespace freeflow::ffo
