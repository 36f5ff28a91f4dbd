#include "sim/scenario/source.h"

#include "ffo/base/names/names.h"
#include "ffo/base/os/read_file.h"

namespace freeflow::sim {

Result<std::string_view> Files::Read(const std::string& path) {
  constexpr size_t kMaxFileBytes = size_t{256} << 20;
  if (const auto known = texts_.find(path); known != texts_.end())
    return std::string_view(known->second);
  Result<std::string> text = os::ReadFile(path, kMaxFileBytes);
  if (!text) return text.error();
  if (text->size() > kMaxFileBytes) return Failure{path + " is longer than 256 MiB, the limit"};
  return std::string_view(texts_[path] = std::move(*text));
}

std::optional<Source::File> Source::ReadNamedFile(const Value& value) {
  const std::optional<std::string> name = ReadText(value);
  if (!name) return std::nullopt;
  const std::string path = folder_ / *name;
  const Result<std::string_view> text = files_.Read(path);
  if (text) return File{path, *text};
  Complain(value, text.error().message);
  return std::nullopt;
}

std::optional<Source::Value> Source::Peek(const Value& map, const std::string& key) {
  if (!map.node.IsMap() || !map.node[key]) return std::nullopt;
  const YAML::Mark mark = map.node[key].Mark();
  return Value{map.node[key], key,
               mark.is_null() || map.node[key].IsNull() ? map.line : mark.line + 1};
}

Source::Handler Source::Text(std::string& target) {
  return [&](const Value& value) { target = ReadText(value).value_or(""); };
}

double Source::ReadFraction(const Value& value, bool may_be_0) {
  const std::optional<std::string> text = ReadText(value);
  if (!text) return 1;
  const Result<double> fraction = ParseFraction(*text);
  if (fraction && (may_be_0 || *fraction != 0)) return *fraction;
  Complain(value, value.key + " " + ffo::Quoted(*text) + " " +
                      (fraction ? "must be above 0" : fraction.error().message));
  return 1;
}

}  // namespace freeflow::sim
