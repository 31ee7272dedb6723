#pragma once

#include <levin/core/errors.h>

#include <c10/util/StringUtil.h>

#include <exception>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace levin::internal {

/// Writes numbers alike whatever the program's global locale is.
struct TextStream : std::ostringstream {
  TextStream() { imbue(std::locale::classic()); }
};

/// `parts`, streamed one after another. `c10::str` would follow the global locale. It is an object, so
/// that an argument from c10 does not bring that function into the call.
inline constexpr auto str = [](const auto&... parts) {
  TextStream text;
  (text << ... << parts);
  return std::move(text).str();
};

/// Throws a MisconfigurationException whose message is `parts`.
template <class... Parts>
[[noreturn]] void misconfigured(const Parts&... parts) {
  throw MisconfigurationException(str(parts...));
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  TextStream text;
  std::string_view before;
  for (const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return text.str();
}

/// Like `join`, but "none" for no names, and a count in place of all but the first `most`.
std::string list_names(const std::vector<std::string>& names, size_t most = 30);

/// ASCII letters only, whatever the locale.
std::string to_lower(std::string_view text);
std::string_view trim(std::string_view text);

/// Whether every YAML reader takes `text`, without quotes, as that text.
bool is_plain_yaml_word(std::string_view text);

/// An exception's message, without the stack trace that LibTorch appends to its own.
std::string message_of(const std::exception& error);

}  // namespace levin::internal
