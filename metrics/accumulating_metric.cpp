#include <levin/core/internal/text.h>
#include <levin/metrics/accumulating_metric.h>
#include <levin/metrics/internal/inputs.h>

#include <c10/util/Type.h>

namespace levin::metrics {

torch::Tensor AccumulatingMetric::merged(const torch::Tensor& before, const torch::Tensor& more) const {
  if (!before.defined()) return more;
  if (before.sizes() != more.sizes()) {
    internal::misconfigured(c10::demangle(typeid(*this).name()), " holds a statistic of shape ",
                            before.sizes(), ", but got one of shape ", more.sizes(),
                            ". The number of classes or outputs must not change before reset().");
  }
  return merge(before.to(more.device()), more);
}

void AccumulatingMetric::accumulate(const torch::Tensor& statistic, const torch::Tensor& bad_labels) {
  internal::note_bad_labels(bad_labels_, bad_labels);
  const torch::Tensor detached = in_present_layout(statistic.detach());
  total_ = merged(total_, detached);
  latest_ = detached;
}

State AccumulatingMetric::state_dict() const {
  return State::dict({{"bad_labels", bad_labels_}, {"total", total_}});
}

void AccumulatingMetric::load_state_dict(const State& state) {
  const torch::Tensor total = internal::tensor_or_undefined(state["total"]);
  bad_labels_ = internal::tensor_or_undefined(state["bad_labels"]);
  total_ = total.defined() ? in_present_layout(total) : total;
  latest_.reset();
}

torch::Tensor AccumulatingMetric::compute_from(const std::vector<State>& parts) const {
  torch::Tensor total;
  for (const State& part : parts) {
    internal::refuse_bad_labels(internal::tensor_or_undefined(part["bad_labels"]));
    if (!part["total"].is_none()) total = merged(total, in_present_layout(part["total"].as_tensor().cpu()));
  }
  // A copy, because the value may be the statistic itself.
  return value_of(total.defined() ? total : initial()).clone();
}

torch::Tensor AccumulatingMetric::compute_latest() const {
  return value_of(latest_.defined() ? latest_ : initial()).clone();
}

torch::Tensor AccumulatingMetric::compute_latest_with(const std::vector<const Metric*>& replicas) const {
  torch::Tensor statistic = latest_;
  for (const Metric* replica : replicas) {
    const torch::Tensor& more = dynamic_cast<const AccumulatingMetric&>(*replica).latest_;
    if (more.defined()) statistic = statistic.defined() ? merged(more, statistic) : more;
  }
  return value_of(statistic.defined() ? statistic : initial()).clone();
}

void AccumulatingMetric::reset() {
  total_.reset();
  latest_.reset();
  bad_labels_.reset();
}

}  // namespace levin::metrics
