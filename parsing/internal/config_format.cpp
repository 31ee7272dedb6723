#include <levin/core/internal/text.h>
#include <levin/parsing/internal/config_file.h>
#include <levin/parsing/internal/config_syntax.h>
#include <levin/parsing/internal/scalars.h>

#include <algorithm>
#include <cmath>

namespace levin::internal {
namespace {

// JSON's escapes, which YAML shares.
std::string in_quotes(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < ' ' || byte == 0x7F) {
      quoted.append("\\u00").append({kHex[byte / 16], kHex[byte % 16]});
      continue;
    }
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  // Reading takes a bare no-break space after a colon for a space.
  for (size_t at = 0; (at = quoted.find("\xC2\xA0", at)) != std::string::npos;)
    quoted.replace(at, 2, "\\u00a0");
  return quoted + '"';
}

std::string format_value(const State& value, bool yaml, const std::string& indent);

std::string format_dict(const State& dict, bool yaml, const std::string& indent) {
  const std::string inner = indent + "  ";
  std::vector<std::string> lines;
  lines.reserve(dict.size());
  for (size_t i = 0; i < dict.size(); ++i) {
    const State& key = dict.keys()[i];
    const std::string entry = format_value(dict.values()[i], yaml, inner);
    lines.push_back(str(yaml ? indent : inner, format_value(key.is_string() ? key : str(key), yaml, ""),
                        entry.starts_with('\n') ? ":" : ": ", entry));
  }
  return yaml ? "\n" + join(lines, "\n") : str("{\n", join(lines, ",\n"), "\n", indent, "}");
}

std::string format_value(const State& value, bool yaml, const std::string& indent) {
  if (value.is_none()) return "null";
  if (value.kind() == State::Kind::boolean) return value.as_bool() ? "true" : "false";
  if (value.kind() == State::Kind::integer) return std::to_string(value.as_int());
  if (value.is_number() && std::isfinite(value.as_double())) return real_text(value.as_double());
  if (value.is_dict()) return value.size() == 0 ? "{}" : format_dict(value, yaml, indent);
  if (value.is_sequence()) {
    std::vector<std::string> items;
    items.reserve(value.size());
    for (const State& item : value.values()) items.push_back(format_value(item, false, indent));
    return str("[", join(items), "]");
  }
  const std::string text = value.is_string() ? value.as_string() : str(value);
  return yaml && is_plain_yaml_word(text) ? text : in_quotes(text);
}

}  // namespace

std::string format_config(const State& config) {
  return std::string(trim(format_value(config, reads_yaml(), ""))) + "\n";
}

}  // namespace levin::internal
