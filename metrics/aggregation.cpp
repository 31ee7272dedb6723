#include <levin/core/internal/text.h>
#include <levin/metrics/aggregation.h>

#include <limits>

namespace levin::metrics {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

torch::Tensor aggregated_value(const torch::Tensor& value) {
  if (!value.defined()) internal::misconfigured("A metric's update got an undefined tensor.");
  return value.detach().to(torch::kDouble);
}

}  // namespace

torch::Tensor AggregationMetric::prepared(const torch::Tensor& value, double neutral) const {
  const torch::Tensor wide = aggregated_value(value);
  return options_.nan_strategy == NanStrategy::ignore ? wide.masked_fill(wide.isnan(), neutral) : wide;
}

void MeanMetric::update(const torch::Tensor& value, const torch::Tensor& weight) {
  const torch::Tensor values = aggregated_value(value);
  const torch::Tensor weights = aggregated_value(weight).expand_as(values);
  const torch::Tensor terms = torch::stack({values * weights, weights}).reshape({2, values.numel()});
  const torch::Tensor left_out = (values.isnan() | weights.isnan()).flatten();
  accumulate((options_.nan_strategy == NanStrategy::ignore ? terms.masked_fill(left_out, 0) : terms).sum(1));
}

void MeanMetric::update(const torch::Tensor& value, double weight) {
  const torch::Tensor values = aggregated_value(value);
  update(values, values.new_full({}, weight));
}

torch::Tensor MeanMetric::initial() const { return torch::zeros({2}, torch::kDouble); }
torch::Tensor MeanMetric::value_of(const torch::Tensor& statistic) const {
  return statistic[0] / statistic[1];
}

void SumMetric::update(const torch::Tensor& value) { accumulate(prepared(value, 0).sum()); }
torch::Tensor SumMetric::initial() const { return torch::zeros({}, torch::kDouble); }

void MinMetric::update(const torch::Tensor& value) {
  const torch::Tensor values = prepared(value, kUnbounded);
  accumulate(values.numel() > 0 ? values.min() : values.new_full({}, kUnbounded));
}
torch::Tensor MinMetric::initial() const { return torch::full({}, kUnbounded, torch::kDouble); }
torch::Tensor MinMetric::merge(const torch::Tensor& a, const torch::Tensor& b) const { return a.minimum(b); }

void MaxMetric::update(const torch::Tensor& value) {
  const torch::Tensor values = prepared(value, -kUnbounded);
  accumulate(values.numel() > 0 ? values.max() : values.new_full({}, -kUnbounded));
}
torch::Tensor MaxMetric::initial() const { return torch::full({}, -kUnbounded, torch::kDouble); }
torch::Tensor MaxMetric::merge(const torch::Tensor& a, const torch::Tensor& b) const { return a.maximum(b); }

std::shared_ptr<MeanMetric> mean_metric(const AggregationOptions& options) {
  return std::make_shared<MeanMetric>(options);
}
std::shared_ptr<SumMetric> sum_metric(const AggregationOptions& options) {
  return std::make_shared<SumMetric>(options);
}
std::shared_ptr<MinMetric> min_metric(const AggregationOptions& options) {
  return std::make_shared<MinMetric>(options);
}
std::shared_ptr<MaxMetric> max_metric(const AggregationOptions& options) {
  return std::make_shared<MaxMetric>(options);
}

}  // namespace levin::metrics
