#include "ffr/nics/nic_name.h"

#include <charconv>

#include "backends/mlx5/mlx5.h"
#include "backends/rxe/rxe.h"

namespace freeflow::router {
namespace {

std::string_view TakeField(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find(':'));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

// An empty field leaves the choice open.
bool TakeNumber(std::string_view& text, std::optional<uint8_t>& number) {
  const std::string_view field = TakeField(text);
  if (field.empty()) return true;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), number.emplace());
  return error == std::errc{} && end == field.end();
}

}  // namespace

os::Result<NicName> NicName::Parse(const std::string& text) {
  NicName name;
  if (text == "soft") return name;
  std::string_view rest = text;
  const std::string_view family = TakeField(rest);
  if (family == "rxe") name.choose = rxe::Choose;
  if (family == "mlx5") name.choose = mlx5::Choose;
  name.wish.device = TakeField(rest);
  if (name.choose != nullptr && TakeNumber(rest, name.wish.port) &&
      TakeNumber(rest, name.wish.gid_index) && rest.empty())
    return name;
  return os::Failure{
      "no NIC is named " + text +
      "; use --nic soft, rxe:DEV or mlx5:DEV, with :PORT and :GID_INDEX after DEV if need be"};
}

}  // namespace freeflow::router
