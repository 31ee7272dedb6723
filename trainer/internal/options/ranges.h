#pragma once

#include <levin/parsing/batch_limit.h>
#include <levin/parsing/device_request.h>
#include <levin/parsing/duration.h>

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace levin::internal {

// What the option table asks of single values. Each throws an error that names `option`.

struct IntegerRange {
  int64_t least = 0;
  int64_t most = std::numeric_limits<int64_t>::max();

  void operator()(std::string_view option, std::optional<int64_t> value) const;
};

/// Takes any letter case, and leaves the spelling that is listed. "" allows no choice.
struct OneOf {
  std::vector<std::string> choices;

  void operator()(std::string_view option, std::string& value) const;
};

/// For names that a registry will judge. Leaves lower case, and "auto" for nothing.
void check_registered_name(std::string_view option, std::string& value);
void check_not_negative(std::string_view option, std::optional<double> value);
/// A whole real above 1, such as 100.0, becomes a count.
void check_batch_limit(std::string_view option, BatchLimit& limit);
void check_batch_interval(std::string_view option, BatchLimit& interval);
void check_positive_time(std::string_view option, std::optional<Duration> time);
void check_timeout(std::string_view option, Duration timeout);
void check_devices(std::string_view option, const DeviceRequest& request);
void check_tpu_cores(std::string_view option, const DeviceRequest& request);

}  // namespace levin::internal
