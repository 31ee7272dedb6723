#include <levin/core/internal/text.h>

#include <c10/util/Exception.h>

#include <set>
#include <span>

namespace levin::internal {

std::string list_names(const std::vector<std::string>& names, size_t most) {
  if (names.empty()) return "none";
  if (names.size() <= most) return join(names);
  return str(join(std::span(names).first(most)), " and ", names.size() - most, " more");
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

bool is_plain_yaml_word(std::string_view text) {
  static const std::set<std::string> reserved = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  const std::string word = to_lower(text);
  return !word.empty() && word.front() >= 'a' && word.front() <= 'z' && !reserved.contains(word) &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-./") == std::string::npos;
}

std::string message_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error ? torch_error->what_without_backtrace() : error.what();
}

}  // namespace levin::internal
