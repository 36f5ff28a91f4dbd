// Turns the admin protocol's structs into JSON and back.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "core/types/result.h"

// Lists a struct's members. One that a message lacks keeps its default.
#define JSON_FIELDS NLOHMANN_DEFINE_TYPE_INTRUSIVE_WITH_DEFAULT

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& to, const std::optional<T>& value) {
    to = value ? json(*value) : json();
  }
  static void from_json(const json& from, std::optional<T>& value) {
    if (!from.is_null()) value = from.get<T>();
  }
};

namespace freeflow::admin {

// Members that hold nothing are left out.
template <typename Message>
nlohmann::json FieldsOf(const Message& message) {
  nlohmann::json::object_t fields;
  if constexpr (!std::is_empty_v<Message>) fields = nlohmann::json(message);
  std::erase_if(fields, [](const auto& field) { return field.second.is_null(); });
  return fields;
}

template <typename Request>
nlohmann::json WithOp(const Request& request) {
  nlohmann::json fields = FieldsOf(request);
  fields["op"] = Request::kOp;
  return fields;
}

template <typename Message>
Result<Message> Parse(const nlohmann::json& fields) {
  try {
    if constexpr (!std::is_empty_v<Message>) return fields.get<Message>();
    return Message{};
  } catch (const nlohmann::json::exception& error) {
    return Failure{std::string("the message is malformed: ") + error.what()};
  }
}

// Bytes that are not UTF-8 are replaced.
inline std::string Dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace freeflow::admin
