#include <levin/core/internal/text.h>
#include <levin/metrics/internal/inputs.h>
#include <levin/metrics/regression.h>

#include <limits>

namespace levin::metrics {
namespace {

void check_num_outputs(int64_t outputs) {
  if (outputs < 1) internal::misconfigured("A metric got num_outputs=", outputs, ". Give 1 or more.");
}

// The errors in float64, as [samples, outputs]. Broadcasting would hide a [N, 1] against [N] slip.
torch::Tensor residuals(const torch::Tensor& preds, const torch::Tensor& target, int64_t outputs) {
  if (!preds.defined() || !target.defined() || preds.sizes() != target.sizes()) {
    internal::refuse_inputs("A regression metric needs one shape", preds, target);
  }
  if (outputs > 1 && (preds.dim() != 2 || preds.size(1) != outputs)) {
    internal::refuse_inputs(internal::str("num_outputs=", outputs, " needs the shape [N, ", outputs, "]"),
                            preds, target);
  }
  return (preds.detach().to(torch::kDouble) - target.detach()).reshape({preds.numel() / outputs, outputs});
}

torch::Tensor sums_and_counts(const torch::Tensor& terms) {
  return torch::stack({terms.sum(0), terms.new_full({terms.size(1)}, terms.size(0))});
}

torch::Tensor means_of(const torch::Tensor& statistic) { return (statistic[0] / statistic[1]).squeeze(0); }

}  // namespace

MeanSquaredError::MeanSquaredError(const MeanSquaredErrorOptions& options) : options_(options) {
  check_num_outputs(options.num_outputs);
}

void MeanSquaredError::update(const torch::Tensor& preds, const torch::Tensor& target) {
  accumulate(sums_and_counts(residuals(preds, target, options_.num_outputs).square()));
}

torch::Tensor MeanSquaredError::initial() const {
  return torch::zeros({2, options_.num_outputs}, torch::kDouble);
}

torch::Tensor MeanSquaredError::value_of(const torch::Tensor& statistic) const {
  return options_.squared ? means_of(statistic) : means_of(statistic).sqrt();
}

MeanAbsoluteError::MeanAbsoluteError(const MeanAbsoluteErrorOptions& options) : options_(options) {
  check_num_outputs(options.num_outputs);
}

void MeanAbsoluteError::update(const torch::Tensor& preds, const torch::Tensor& target) {
  accumulate(sums_and_counts(residuals(preds, target, options_.num_outputs).abs()));
}

torch::Tensor MeanAbsoluteError::initial() const {
  return torch::zeros({2, options_.num_outputs}, torch::kDouble);
}
torch::Tensor MeanAbsoluteError::value_of(const torch::Tensor& statistic) const {
  return means_of(statistic);
}

R2Score::R2Score(const R2ScoreOptions& options) : options_(options) {
  if (options.adjusted < 0)
    internal::misconfigured("R2Score got adjusted=", options.adjusted, ". Give 0 or more.");
}

// The rows are the count, the targets' mean, their squared distances from it, and the squared
// errors. Plain sums of squares would cancel for targets that lie far from 0.
torch::Tensor R2Score::initial() const { return torch::zeros({4, 1}, torch::kDouble); }

void R2Score::update(const torch::Tensor& preds, const torch::Tensor& target) {
  const int64_t outputs = preds.defined() && preds.dim() == 2 ? preds.size(1) : 1;
  if (outputs == 0 || (preds.defined() && preds.dim() > 2)) {
    internal::refuse_inputs("R2Score needs the shape [N] or [N, outputs]", preds, target);
  }
  const torch::Tensor errors = residuals(preds, target, outputs);
  const torch::Tensor truth = target.detach().to(torch::kDouble).reshape(errors.sizes());
  const int64_t count = truth.size(0);
  // Measured from the first sample, constant targets have a spread of exactly 0.
  const torch::Tensor mean = count > 0 ? truth[0] + (truth - truth[0]).mean(0) : truth.sum(0);
  accumulate(torch::stack(
      {truth.new_full({outputs}, count), mean, (truth - mean).square().sum(0), errors.square().sum(0)}));
}

torch::Tensor R2Score::merge(const torch::Tensor& a, const torch::Tensor& b) const {
  const torch::Tensor count = a[0] + b[0];
  const torch::Tensor share = internal::safe_divide(b[0], count);
  const torch::Tensor gap = b[1] - a[1];
  return torch::stack({count, a[1] + gap * share, a[2] + b[2] + gap.square() * a[0] * share, a[3] + b[3]});
}

torch::Tensor R2Score::value_of(const torch::Tensor& statistic) const {
  const torch::Tensor count = statistic[0][0];
  const torch::Tensor spread = statistic[2];
  const torch::Tensor error = statistic[3];
  torch::Tensor score = torch::where(spread == 0, (error == 0).to(torch::kDouble), 1 - error / spread);
  if (options_.multioutput == Multioutput::uniform_average) {
    score = score.mean();
  } else if (options_.multioutput == Multioutput::variance_weighted) {
    score = torch::where(spread.sum() == 0, score.mean(), (score * spread).sum() / spread.sum());
  }
  if (options_.adjusted > 0) {
    const torch::Tensor freedom = count - 1 - options_.adjusted;
    score = torch::where(freedom > 0, 1 - (1 - score) * (count - 1) / freedom, score);
  }
  return score.masked_fill(count < 2, std::numeric_limits<double>::quiet_NaN());
}

std::shared_ptr<MeanSquaredError> mean_squared_error(const MeanSquaredErrorOptions& options) {
  return std::make_shared<MeanSquaredError>(options);
}
std::shared_ptr<MeanAbsoluteError> mean_absolute_error(const MeanAbsoluteErrorOptions& options) {
  return std::make_shared<MeanAbsoluteError>(options);
}
std::shared_ptr<R2Score> r2_score(const R2ScoreOptions& options) {
  return std::make_shared<R2Score>(options);
}

}  // namespace levin::metrics
