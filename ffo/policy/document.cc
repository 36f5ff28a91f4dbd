#include "ffo/policy/document.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "ffo/base/names/names.h"
#include "ffo/policy/units.h"

namespace freeflow::ffo {
namespace {

constexpr size_t kMaxMessages = 20;
constexpr int kMaxDocuments = 100;
// Aliases can make a short file very long.
constexpr size_t kMaxItems = 100'000;

int LineOf(const YAML::Node& node, int otherwise) {
  return node.IsNull() || node.Mark().is_null() ? otherwise : node.Mark().line + 1;
}

// The parser takes these for part of a value: a carriage return alone, and the space that does not
// break, which comes with text from a web page.
void MakePlain(std::string& text) {
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_space = text.compare(at, 2, "\u00a0") == 0;
    text[kept++] = is_space ? ' ' : text[at];
    at += is_space;
  }
  text.resize(kept);
}

std::string FormatAs(Document::Parser parse, uint64_t number) {
  if (parse == ParseRate) return FormatRate(number);
  if (parse == ParseDuration) return FormatDuration(number);
  return parse == ParseSize ? FormatSize(number) : std::to_string(number);
}

// Finds where the first document after the first has something in it.
struct LaterContent final : YAML::EventHandler {
  void OnDocumentStart(const YAML::Mark&) override { ++documents; }
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                const std::string&) override {
    if (documents > 1 && line == 0) line = mark.line + 1;
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

  int documents = 0;
  int line = 0;
};

}  // namespace

std::optional<Document::Value> Document::Load(std::string text, std::string_view least) {
  MakePlain(text);
  try {
    // Not LoadAll(), which never ends on some stray commas.
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    LaterContent later;
    while (later.line == 0 && later.documents < kMaxDocuments && parser.HandleNextDocument(later)) {
    }
    if (later.line != 0 || later.documents == kMaxDocuments) {
      Complain({.line = std::max(later.line, 1)},
               "a second document, or a stray comma, follows the first; merge them into one");
      return std::nullopt;
    }
    const YAML::Node root = YAML::Load(text);
    if (!root.IsNull()) return Value{root, "", LineOf(root, 1)};
  } catch (const YAML::Exception& error) {
    Complain({.line = error.mark.line + 1},
             fmt::format("this is not YAML or JSON ({}); check brackets and quotes, start comments "
                         "with #, and indent with spaces",
                         Quoted(error.msg)));
    return std::nullopt;
  }
  Complain({.line = 1}, fmt::format("the file is empty; {}", least));
  return std::nullopt;
}

void Document::ReadMap(const Value& value, std::string_view what, const Fields& fields,
                       std::string_view required) {
  const auto keys = [&] { return fmt::format("{}", fmt::join(fields | std::views::keys, ", ")); };
  if (!value.node.IsMap()) {
    Complain(value,
             fmt::format("{} is written as `key: value` pairs; its keys are {}", what, keys()));
    return;
  }
  std::set<std::string, std::less<>> seen;
  for (const auto& pair : value.node) {
    const Value item{pair.second, pair.first.Scalar(), LineOf(pair.first, value.line)};
    const auto field = std::ranges::find(fields, item.key, &Fields::value_type::first);
    if (field == fields.end()) {
      Complain(item, fmt::format("unknown key {} in {}; use {}", Quoted(item.key), what, keys()));
    } else if (!seen.insert(item.key).second) {
      Complain(item, fmt::format("`{}` is given twice; keep one", item.key));
    } else {
      field->second(item);
    }
    if (complaints_.size() >= kMaxMessages) return;
  }
  if (!required.empty() && !seen.contains(required))
    Complain(value, fmt::format("{} needs `{}`", what, required));
}

void Document::ReadList(const Value& value, size_t most, const Handler& read_item) {
  items_ += value.node.size();
  if (!value.node.IsSequence() && !value.node.IsNull()) {
    Complain(value, fmt::format("`{}` is a list; start each item with `- `", value.key));
  } else if (value.node.size() > most) {
    Complain(value,
             fmt::format("`{}` has {} items, and may have {}", value.key, value.node.size(), most));
  } else if (items_ > kMaxItems) {
    Complain(value, fmt::format("the lists have more than {} items in all", kMaxItems));
  } else {
    for (const YAML::Node& item : value.node) {
      if (complaints_.size() < kMaxMessages) read_item({item, value.key, LineOf(item, value.line)});
    }
  }
}

std::optional<std::string> Document::ReadText(const Value& value) {
  if (!value.node.IsScalar()) {
    Complain(value, fmt::format("`{}` needs one value; give it one, or leave it out", value.key));
    return std::nullopt;
  }
  std::string text = value.node.Scalar();
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.erase(0, text.find_first_not_of(" \t"));
}

std::optional<size_t> Document::ReadChoice(const Value& value,
                                           const std::vector<std::string_view>& words) {
  const std::optional<std::string> text = ReadText(value);
  if (!text) return std::nullopt;
  const auto found = std::ranges::find_if(words, [&](std::string_view word) {
    return std::ranges::equal(word, *text, {}, {}, [](unsigned char c) { return std::tolower(c); });
  });
  if (found != words.end()) return found - words.begin();
  Complain(value,
           fmt::format("{} {} is not one of {}", value.key, Quoted(*text), fmt::join(words, ", ")));
  return std::nullopt;
}

bool Document::ReadSwitch(const Value& value) {
  return ReadChoice(value, {"on", "off", "true", "false", "yes", "no"}).value_or(0) % 2 == 0;
}

Document::Handler Document::List(size_t most, const Handler& read_item) {
  return [=, this](const Value& value) { ReadList(value, most, read_item); };
}

Document::Handler Document::Number(Parser parse, uint64_t least, uint64_t most,
                                   const std::function<void(uint64_t)>& set) {
  return [=, this](const Value& value) {
    const std::optional<std::string> text = ReadText(value);
    if (!text) return;
    const Result<uint64_t> number = parse(*text);
    const std::string said = value.key + " " + Quoted(*text);
    if (!number) {
      Complain(value, said + " " + number.error().message);
    } else if (*number < least) {
      Complain(value, fmt::format("{} is too small; use at least {}, or leave it out", said,
                                  FormatAs(parse, least)));
    } else if (*number > most) {
      Complain(value, fmt::format("{} is too large; this version takes at most {}", said,
                                  FormatAs(parse, most)));
    } else {
      set(*number);
    }
  };
}

void Document::Complain(const Value& value, const std::string& message) {
  if (complaints_.size() < kMaxMessages)
    complaints_.push_back(fmt::format("{}:{}: {}", name_, value.line, message));
}

void Document::Adopt(const Failure& failure) {
  if (complaints_.size() < kMaxMessages) complaints_.push_back(failure.message);
}

void Document::Warn(const Value& value, const std::string& message) {
  if (warnings_.size() < kMaxMessages)
    warnings_.push_back(fmt::format("{}:{}: {}", name_, value.line, message));
}

Result<> Document::outcome() const {
  if (complaints_.empty()) return {};
  return Failure{fmt::format("{}", fmt::join(complaints_, "\n"))};
}

}  // namespace freeflow::ffo
