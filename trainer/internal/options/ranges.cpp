#include <levin/core/internal/text.h>
#include <levin/parsing/internal/device_selection.h>
#include <levin/parsing/internal/names.h>
#include <levin/parsing/internal/scalars.h>
#include <levin/trainer/internal/options/ranges.h>
#include <levin/trainer/internal/options/values.h>

#include <cmath>

namespace levin::internal {

void IntegerRange::operator()(std::string_view option, std::optional<int64_t> value) const {
  if (!value || (*value >= least && *value <= most)) return;
  const bool bounded = most != std::numeric_limits<int64_t>::max();
  refuse_value(option, std::to_string(*value),
               bounded ? str("a number from ", least, " to ", most) : str(least, " or more"));
}

void OneOf::operator()(std::string_view option, std::string& value) const {
  std::vector<std::string> named;
  for (const std::string& choice : choices) {
    if (canonical_name(choice) == canonical_name(value)) {
      value = choice;
      return;
    }
    if (!choice.empty()) named.push_back(choice);
  }
  refuse_value(option, value, "one of: " + join(named));
}

void check_registered_name(std::string_view /*option*/, std::string& value) {
  value = trim(value).empty() ? "auto" : to_lower(trim(value));
}

void check_not_negative(std::string_view option, std::optional<double> value) {
  if (value && !(std::isfinite(*value) && *value >= 0)) refuse_value(option, real_text(*value), "0 or more");
}

void check_batch_limit(std::string_view option, BatchLimit& limit) {
  if (const auto* fraction = std::get_if<double>(&limit)) {
    if (*fraction >= 0 && *fraction <= 1) return;
    if (const auto count = parse_whole_number(real_text(*fraction))) limit = *count;
  }
  const auto* count = std::get_if<int64_t>(&limit);
  if (count == nullptr || *count < 0) {
    refuse_value(option, shown_value(config_value(option, limit)),
                 "a count of batches, or a fraction from 0.0 to 1.0");
  }
}

void check_batch_interval(std::string_view option, BatchLimit& interval) {
  check_batch_limit(option, interval);
  if (std::visit([](auto amount) { return amount == 0; }, interval)) {
    refuse_value(option, "0", "more than 0, or turn validation off with limit_val_batches=0");
  }
}

void check_positive_time(std::string_view option, std::optional<Duration> time) {
  if (time && time->seconds() == 0) refuse_value(option, "0", "a time above 0");
}

void check_timeout(std::string_view option, Duration timeout) {
  if (timeout.seconds() < 1e-3) refuse_value(option, real_text(timeout.seconds()), "a millisecond or more");
}

void check_devices(std::string_view option, const DeviceRequest& request) { select_devices(option, request); }

void check_tpu_cores(std::string_view option, const DeviceRequest& request) {
  const DeviceSelection cores = select_devices(option, request);
  const bool valid_count =
      cores.kind == DeviceSelection::Kind::count && (cores.count == 1 || cores.count == 8);
  const bool valid_index = cores.ids.size() == 1 && cores.ids.front() >= 1 && cores.ids.front() <= 8;
  if (cores.is_set() && !valid_count && !valid_index) {
    refuse_value(option, str(request), "1, 8, or one index from 1 to 8, such as [5]");
  }
}

}  // namespace levin::internal
