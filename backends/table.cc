#include "backends/table.h"

#include <algorithm>
#include <sstream>

#include "backends/mlx5/mlx5.h"
#include "backends/rxe/rxe.h"
#include "backends/soft/backend.h"

namespace freeflow::backend {
namespace {

constexpr std::array kBackends = {&soft::kBackend, &rxe::kBackend, &mlx5::kBackend};

Failure NoSuchNic(const std::string& text) {
  std::string choices;
  for (const Backend* backend : kBackends) {
    if (!choices.empty()) choices += backend == kBackends.back() ? " or " : ", ";
    choices += backend->usage;
  }
  return {"no NIC is named " + text + "; use --nic " + choices};
}

// Without a backend's name, all of it is a selector of `before`.
CardName ReadCard(const std::string& text, const Backend* before) {
  const std::string first = text.substr(0, text.find(':'));
  const auto* named = std::ranges::find(kBackends, first, &Backend::name);
  if (named == kBackends.end()) return {before, text};
  return {*named, text.substr(std::min(first.size() + 1, text.size()))};
}

}  // namespace

Result<NicName> NicName::Parse(const std::string& text) {
  std::string spaced = text;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream words(spaced);
  NicName name{};
  for (std::string word; words >> word;) {
    const CardName card = ReadCard(word, name.backend);
    if (card.backend == nullptr || !card.backend->accepts(card.selector)) return NoSuchNic(word);
    if (name.backend != nullptr && (card.backend != name.backend || card.backend->uses_streams))
      return Failure{"a host has one soft NIC, or cards of one kind; remove " + word +
                     " from --nic"};
    name.backend = card.backend;
    name.selectors.push_back(card.selector);
  }
  if (name.backend == nullptr) return NoSuchNic('"' + text + '"');
  return name;
}

Result<std::vector<CardName>> NicName::FindCards() const {
  std::vector<CardName> cards;
  for (const std::string& selector : selectors) {
    for (const std::string& one : backend->expand(selector)) {
      if (std::ranges::count(cards, one, &CardName::selector) != 0)
        return Failure{"--nic has " + one + " twice; name each card once"};
      cards.push_back({backend, one});
    }
  }
  if (cards.size() > kMaxRails)
    return Failure{"a host can have " + std::to_string(kMaxRails) +
                   " cards; name no more in --nic"};
  return cards;
}

}  // namespace freeflow::backend
