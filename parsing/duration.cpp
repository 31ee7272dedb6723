#include <levin/core/internal/text.h>
#include <levin/parsing/duration.h>
#include <levin/parsing/internal/scalars.h>

#include <array>
#include <cmath>
#include <ostream>

namespace levin {
namespace {

constexpr std::array<int64_t, 4> kSecondsInField = {86400, 3600, 60, 1};

[[noreturn]] void refuse_duration(std::string_view text) {
  internal::misconfigured(internal::excerpt(text),
                          " is not a valid duration. Give seconds or DD:HH:MM:SS, up to a century.");
}

double seconds_in(std::string_view text) {
  const auto fields = internal::split_trimmed(text, ':');
  // With two or three fields, the first could be days, hours or minutes.
  if (fields.size() != 1 && fields.size() != kSecondsInField.size()) refuse_duration(text);
  double seconds = 0;
  size_t unit = kSecondsInField.size() - fields.size();
  for (const std::string_view field : fields) {
    const auto amount = internal::parse_real(field);
    if (!amount || *amount < 0) refuse_duration(text);
    seconds += *amount * static_cast<double>(kSecondsInField[unit++]);
  }
  return seconds;
}

}  // namespace

Duration::Duration(const char* text) : Duration(std::string(text != nullptr ? text : "")) {}
Duration::Duration(const std::string& text) : seconds_(checked(seconds_in(text))) {}

double Duration::checked(double seconds) {
  // The bound lets any Duration be added to a clock that counts nanoseconds.
  constexpr double kCentury = 100 * 365.25 * 86400;
  if (std::isnan(seconds) || seconds < 0 || seconds > kCentury) refuse_duration(internal::real_text(seconds));
  return seconds;
}

std::ostream& operator<<(std::ostream& stream, const Duration& duration) {
  if (std::trunc(duration.seconds_) != duration.seconds_)
    return stream << internal::real_text(duration.seconds_);
  auto left = static_cast<int64_t>(duration.seconds_);
  for (const int64_t unit : kSecondsInField) {
    stream << (left / unit < 10 ? "0" : "") << std::to_string(left / unit) << (unit == 1 ? "" : ":");
    left %= unit;
  }
  return stream;
}

}  // namespace levin
