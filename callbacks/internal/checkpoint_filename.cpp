#include <levin/callbacks/internal/checkpoint_filename.h>
#include <levin/core/internal/text.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <utility>

namespace levin::internal {
namespace {

using NumberFormat = CheckpointFilename::NumberFormat;

std::optional<NumberFormat> parse_number_format(std::string_view text) {
  const auto skip = [&](char letter) {
    const bool found = text.starts_with(letter);
    if (found) text.remove_prefix(1);
    return found;
  };
  const auto digits = [&] {
    int number = 0;
    for (int i = 0; i < 2 && !text.empty() && text[0] >= '0' && text[0] <= '9'; ++i) {
      number = number * 10 + (text[0] - '0');
      text.remove_prefix(1);
    }
    return number;
  };
  NumberFormat format;
  format.plus = skip('+');
  format.zeros = skip('0');
  format.width = digits();
  if (skip('.')) format.precision = digits();
  for (const char type : {'d', 'e', 'f', 'g', '%'}) {
    if (format.type == '\0' && skip(type)) format.type = type;
  }
  return text.empty() ? std::optional(format) : std::nullopt;
}

std::string unpadded_number(double value, const NumberFormat& format, bool whole) {
  if (std::isnan(value)) return "nan";
  std::array<char, 512> buffer{};
  const auto print = [&](auto... arguments) {
    return std::string(buffer.data(),
                       std::to_chars(buffer.data(), buffer.data() + buffer.size(), arguments...).ptr);
  };
  const int precision = format.precision.value_or(6);
  if (format.type == 'd' || (format.type == '\0' && whole)) return print(value, std::chars_format::fixed, 0);
  if (format.type == 'e') return print(value, std::chars_format::scientific, precision);
  if (format.type == 'f') return print(value, std::chars_format::fixed, precision);
  if (format.type == '%') return print(100 * value, std::chars_format::fixed, precision) + "%";
  if (format.type == 'g') return print(value, std::chars_format::general, precision);
  const std::string text =
      format.precision ? print(value, std::chars_format::general, precision) : print(value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string padded_number(double value, const NumberFormat& format, bool whole) {
  std::string text = unpadded_number(value, format, whole);
  if (format.plus && text[0] != '-') text.insert(0, 1, '+');
  if (text.size() < format.width) {
    const bool after_sign = format.zeros && (text[0] == '-' || text[0] == '+');
    text.insert(after_sign ? 1 : 0, format.width - text.size(), format.zeros ? '0' : ' ');
  }
  return text;
}

}  // namespace

CheckpointFilename::CheckpointFilename(std::string_view pattern, bool insert_names) {
  const auto refuse = [pattern](const auto&... why) {
    misconfigured("ModelCheckpoint(filename=\"", pattern, "\") ", why...);
  };
  const std::filesystem::path path(pattern);
  if (path.is_absolute() || std::find(path.begin(), path.end(), "..") != path.end()) {
    refuse("leaves the checkpoint folder. Choose the folder with dirpath.");
  }
  std::string_view rest = pattern.empty() ? "{epoch}-{step}" : pattern;
  if (rest.ends_with(".ckpt")) rest.remove_suffix(5);
  while (!rest.empty()) {
    const bool doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (doubled || (rest[0] != '{' && rest[0] != '}')) {
      text_after_ += rest[0];
      rest.remove_prefix(doubled ? 2 : 1);
      continue;
    }
    const size_t end = rest.find_first_of("{}", 1);
    if (rest[0] == '}' || end == rest.npos || rest[end] != '}') {
      refuse("has an unmatched brace. Write {{ or }} for the brace itself.");
    }
    const std::string_view field = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
    const size_t colon = field.find(':');
    const std::string name(field.substr(0, colon));
    const auto format = parse_number_format(colon == field.npos ? "" : field.substr(colon + 1));
    if (name.empty() || !format) {
      refuse("has the field {", field,
             "}. Write a name and, if wanted, a format: {epoch:03d} or {val_loss:.3f}.");
    }
    if (insert_names) {
      // A name such as "val/loss" is not meant as a folder.
      for (const char letter : name) text_after_ += letter == '/' ? '_' : letter;
      text_after_ += '=';
    }
    fields_.push_back({std::exchange(text_after_, {}), name, *format});
  }
}

std::string CheckpointFilename::format(const Metrics& values) const {
  std::string name;
  for (const Field& field : fields_) {
    const bool counter = field.name == "epoch" || field.name == "step";
    const double value = values.contains(field.name) ? values[field.name] : std::nan("");
    name += field.text_before + padded_number(value, field.format, counter);
  }
  return name + text_after_;
}

}  // namespace levin::internal
