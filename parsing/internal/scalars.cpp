#include <levin/core/internal/text.h>
#include <levin/parsing/internal/scalars.h>

#include <array>
#include <charconv>
#include <cmath>

namespace levin::internal {
namespace {

bool is_decimal_digit(char letter) { return letter >= '0' && letter <= '9'; }

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && is_decimal_digit(text[i - 1]) && is_decimal_digit(text[i + 1]);
    if (text[i] != '_' || !between_digits) digits += text[i];
  }
  Number number{};
  const char* end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

}  // namespace

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse_number<int64_t>(text); }

std::optional<double> parse_real(std::string_view text) {
  const auto number = parse_number<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<int64_t> parse_whole_number(std::string_view text) {
  if (const auto integer = parse_integer(text)) return integer;
  const auto real = parse_real(text);
  // Past 2^53 a double no longer holds every integer.
  if (!real || std::abs(*real) > 0x1p53 || std::trunc(*real) != *real) return std::nullopt;
  return static_cast<int64_t>(*real);
}

bool is_null_word(std::string_view text) {
  const std::string word = to_lower(trim(text));
  return word == "null" || word == "none" || word == "~";
}

std::string real_text(double value) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
  if (std::isfinite(value) && text.find('.') == std::string::npos) {
    text.insert(std::min(text.find('e'), text.size()), ".0");
  }
  return text;
}

std::vector<std::string_view> split_trimmed(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.push_back(trim(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(trim(text));
  return pieces;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 100;
  if (text.empty()) return "''";
  std::string shown(text.substr(0, kLongest));
  for (char& letter : shown) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == '\x7f') letter = '?';
  }
  return text.size() > kLongest ? shown + "..." : shown;
}

void refuse_value(std::string_view option, std::string_view value, std::string_view accepted) {
  misconfigured(option, "=", excerpt(value), " is not valid. Give ", accepted, ".");
}

}  // namespace levin::internal
