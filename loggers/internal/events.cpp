#include <levin/core/internal/text.h>
#include <levin/loggers/internal/crc.h>
#include <levin/loggers/internal/events.h>
#include <levin/loggers/internal/log_text.h>
#include <levin/loggers/internal/png.h>

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace levin::internal {
namespace {

constexpr int64_t kFloatTensor = 1;
constexpr int64_t kStringTensor = 7;

// A reader gives up on a message whose text fields are not UTF-8.
Proto tagged_value(std::string_view name) { return Proto().bytes(1, valid_utf8(name)); }

Proto summary_event(const Proto& value) { return Proto().message(5, Proto().message(1, value)); }

Proto plugin_event(std::string_view tag, std::string_view plugin, const Proto& content, const Proto& tensor) {
  const Proto metadata = Proto().message(1, Proto().bytes(1, plugin).message(2, content));
  return summary_event(tagged_value(tag).message(8, tensor).message(9, metadata));
}

Proto hparams_plugin_event(std::string_view tag, const Proto& content) {
  return plugin_event(tag, "hparams", content, Proto().integer(1, kFloatTensor).float32(5, 0));
}

// A google.protobuf.Value. What a JSON number cannot hold exactly becomes text.
Proto hyperparameter_value(const State& value) {
  if (value.kind() == State::Kind::boolean) return Proto().integer(4, value.as_bool() ? 1 : 0);
  if (value.is_string()) return Proto().bytes(3, valid_utf8(value.as_string()));
  if (value.is_number() || (value.is_tensor() && value.as_tensor().numel() == 1)) {
    const double number = value.as_double();
    const bool exact = value.kind() != State::Kind::integer || std::abs(number) < 0x1p53;
    if (std::isfinite(number) && exact) return Proto().float64(2, number);
  }
  return Proto().bytes(3, valid_utf8(str(value)));
}

void add_hyperparameters(const State& dict, const std::string& prefix, Proto& session) {
  for (size_t i = 0; i < dict.size(); ++i) {
    const State& key = dict.keys()[i];
    const State& value = dict.values()[i];
    const std::string name = prefix + (key.is_string() ? key.as_string() : str(key));
    if (value.is_dict()) {
      add_hyperparameters(value, name + "/", session);
    } else {
      session.message(1, tagged_value(name).message(2, hyperparameter_value(value)));
    }
  }
}

void append_masked_crc(std::string& out, std::string_view bytes) {
  const uint32_t masked = std::rotr(castagnoli_crc(bytes), 15) + 0xA282EAD8U;
  append_little_endian(out, masked);
}

}  // namespace

Proto version_event() { return Proto().bytes(3, "brain.Event:2"); }

Proto restart_event() { return Proto().message(7, Proto().integer(1, 1)); }

Proto scalars_event(const Metrics& metrics) {
  Proto summary;
  for (const auto& [name, value] : metrics) {
    summary.message(1, tagged_value(name).float32(2, static_cast<float>(value)));
  }
  return Proto().message(5, summary);
}

Proto histogram_event(std::string_view name, std::span<const double> values, size_t bins) {
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
    count += 1;
    sum += value;
    squares += value * value;
  }
  if (count == 0) {
    low = 0;
    high = 0;
  }
  // Halves, since the whole range may be more than a double holds.
  const double half_range = high / 2 - low / 2;
  if (half_range == 0) bins = 1;

  std::vector<double> limits(bins);
  std::vector<double> counts(bins);
  for (size_t bin = 0; bin < bins; ++bin) {
    limits[bin] = std::lerp(low, high, static_cast<double>(bin + 1) / static_cast<double>(bins));
  }
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    const double share = bins == 1 ? 0 : (value / 2 - low / 2) / half_range;
    counts[std::min(static_cast<size_t>(share * static_cast<double>(bins)), bins - 1)] += 1;
  }
  Proto histogram;
  histogram.float64(1, low).float64(2, high).float64(3, count).float64(4, sum).float64(5, squares);
  return summary_event(tagged_value(name).message(5, histogram.packed(6, limits).packed(7, counts)));
}

Proto image_event(std::string_view name, const torch::Tensor& pixels) {
  Proto image;
  image.integer(1, pixels.size(0)).integer(2, pixels.size(1)).integer(3, pixels.size(2));
  return summary_event(tagged_value(name).message(4, image.bytes(4, encode_png(pixels))));
}

Proto text_event(std::string_view name, std::string_view text) {
  const Proto shape = Proto().message(2, Proto().integer(1, 1));
  const Proto tensor = Proto().integer(1, kStringTensor).message(2, shape).bytes(8, valid_utf8(text));
  return plugin_event(std::string(name) + "/text_summary", "text", {}, tensor);
}

// With no "experiment" event beside this one, TensorBoard shows every scalar as a metric.
Proto hyperparameters_event(const State& hyperparameters, double wall_time) {
  Proto session;
  add_hyperparameters(hyperparameters, "", session);
  return hparams_plugin_event("_hparams_/session_start_info",
                              Proto().message(3, session.float64(5, wall_time)));
}

Proto session_end_event(bool succeeded, double wall_time) {
  const Proto session = Proto().integer(1, succeeded ? 1 : 2).float64(2, wall_time);
  return hparams_plugin_event("_hparams_/session_end_info", Proto().message(4, session));
}

std::string event_record(Proto event, double wall_time, int64_t step) {
  const std::string& data = event.float64(1, wall_time).integer(2, step).encoded();
  std::string record;
  append_little_endian(record, static_cast<uint64_t>(data.size()));
  append_masked_crc(record, record);
  record += data;
  append_masked_crc(record, data);
  return record;
}

}  // namespace levin::internal
