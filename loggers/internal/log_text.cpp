#include <levin/core/internal/text.h>
#include <levin/loggers/internal/log_text.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdio>

namespace levin::internal {
namespace {

std::string yaml_quoted(std::string_view text) {
  std::u32string out = U"\"";
  for (const char32_t letter : decode_utf8(text)) {
    if (is_control(letter) || letter == 0x2028 || letter == 0x2029 || letter == 0xFEFF || letter == 0xFFFE ||
        letter == 0xFFFF) {
      std::array<char, 12> escape{};
      std::snprintf(escape.data(), escape.size(), "\\u%04X", static_cast<unsigned>(letter));
      out += decode_utf8(escape.data());
      continue;
    }
    if (letter == U'"' || letter == U'\\') out += U'\\';
    out += letter;
  }
  return encode_utf8(out + U'"');
}

std::string yaml_text(const std::string& text) { return is_plain_yaml_word(text) ? text : yaml_quoted(text); }

std::string yaml_float(double value) {
  if (std::isnan(value)) return ".nan";
  if (std::isinf(value)) return value > 0 ? ".inf" : "-.inf";
  std::string text = python_float(value);
  // YAML 1.1 reads 1e-05 as text.
  if (text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
  return text;
}

std::string yaml_value(const State& value) {
  switch (value.kind()) {
    case State::Kind::none:
      return "null";
    case State::Kind::boolean:
      return value.as_bool() ? "true" : "false";
    case State::Kind::integer:
      return std::to_string(value.as_int());
    case State::Kind::real:
      return yaml_float(value.as_double());
    case State::Kind::string:
      return yaml_text(value.as_string());
    case State::Kind::tensor:
      return value.as_tensor().numel() == 1 ? yaml_float(value.as_double()) : yaml_quoted(str(value));
    case State::Kind::opaque:
      return yaml_quoted(str(value));
    default:
      break;
  }
  std::string items;
  for (size_t i = 0; i < value.size(); ++i) {
    if (i > 0) items += ", ";
    if (value.is_dict()) items += yaml_value(value.keys()[i]) + ": ";
    items += yaml_value(value.values()[i]);
  }
  return value.is_dict() ? str('{', items, '}') : str('[', items, ']');
}

}  // namespace

std::u32string decode_utf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  std::u32string letters;
  letters.reserve(text.size());
  while (!text.empty()) {
    const auto first = static_cast<uint8_t>(text[0]);
    const auto length = static_cast<size_t>(std::countl_one(first));
    char32_t letter = first & (0x7FU >> length);
    bool valid = length != 1 && length <= std::min<size_t>(4, text.size());
    for (size_t i = 1; valid && i < length; ++i) {
      const auto next = static_cast<uint8_t>(text[i]);
      valid = (next & 0xC0U) == 0x80;
      letter = letter << 6U | (next & 0x3FU);
    }
    valid = valid && letter >= kLeast[length] && letter <= 0x10FFFF && (letter < 0xD800 || letter > 0xDFFF);
    letters += valid ? letter : U'\uFFFD';
    text.remove_prefix(valid && length > 0 ? length : 1);
  }
  return letters;
}

std::string encode_utf8(std::u32string_view text) {
  std::string bytes;
  bytes.reserve(text.size());
  for (const char32_t letter : text) {
    if (letter < 0x80) {
      bytes += static_cast<char>(letter);
      continue;
    }
    unsigned following = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
    bytes += static_cast<char>(0xFF80U >> following | letter >> (6 * following));
    while (following-- > 0) bytes += static_cast<char>(0x80U | (letter >> (6 * following) & 0x3FU));
  }
  return bytes;
}

std::string python_float(double value) {
  if (std::isnan(value)) return "nan";
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 40> buffer{};
  const auto written = std::to_chars(buffer.data(), buffer.data() + buffer.size(), value,
                                     fixed ? std::chars_format::fixed : std::chars_format::scientific);
  std::string text(buffer.data(), written.ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

std::string hyperparameters_yaml(const State& hyperparameters) {
  if (hyperparameters.size() == 0) return "{}\n";
  std::string text;
  for (size_t i = 0; i < hyperparameters.size(); ++i) {
    text += str(yaml_value(hyperparameters.keys()[i]), ": ", yaml_value(hyperparameters.values()[i]), "\n");
  }
  return text;
}

void check_hyperparameters(const State& hyperparameters) {
  if (hyperparameters.is_dict()) return;
  misconfigured("log_hyperparams needs a dict, but got ", hyperparameters, ". Make one with State::dict.");
}

}  // namespace levin::internal
