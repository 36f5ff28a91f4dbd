// Reads the admin protocol's objects. A field that is missing or of another type reads as empty,
// and is refused as such.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace freeflow::router {

inline std::string Text(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

inline uint64_t Number(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number_unsigned() ? found->get<uint64_t>() : 0;
}

inline bool Has(const nlohmann::json& object, const char* key, const nlohmann::json& value) {
  const auto found = object.find(key);
  return found != object.end() && *found == value;
}

inline std::string Dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace freeflow::router
