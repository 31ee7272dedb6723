#include <levin/core/internal/text.h>
#include <levin/metrics/classification.h>
#include <levin/metrics/internal/inputs.h>

#include <c10/util/accumulate.h>

namespace levin::metrics {
namespace {

using internal::misconfigured;
using internal::safe_divide;
using internal::TaskShape;

template <class Options>
TaskShape checked_task(const Options& options) {
  if (!(options.threshold >= 0 && options.threshold <= 1)) {
    misconfigured("A metric got threshold=", options.threshold, ". Give a probability from 0 to 1.");
  }
  return {options.task, options.num_classes, options.num_labels};
}

// Int64 tensors of one shape: [samples] for a multiclass task, else [samples, labels].
struct Decisions {
  torch::Tensor predicted;
  torch::Tensor actual;
  torch::Tensor counts;  // 0 where the target is ignored.
  torch::Tensor bad_labels;
};

template <class Options>
Decisions decide(const Options& options, int64_t top_k, const torch::Tensor& preds,
                 const torch::Tensor& target) {
  const TaskShape shape = checked_task(options);
  const int64_t classes = shape.multiclass() ? shape.width : 2;
  const auto [scores, labels] = shape.rows(preds, target);
  const internal::Labels actual(labels, classes, options.ignore_index);
  Decisions result = {{}, actual.values, actual.counts.to(torch::kLong), actual.bad};
  if (shape.multiclass() ? scores.dim() == 1 : !scores.is_floating_point()) {
    if (top_k > 1)
      internal::refuse_inputs(internal::str("top_k=", top_k, " needs a score for each class"), preds, target);
    const torch::Tensor given = scores.to(torch::kLong);
    result.predicted = given.clamp(0, classes - 1);
    result.bad_labels = result.bad_labels + ((result.predicted != given) & actual.counts).sum();
  } else if (!shape.multiclass()) {
    result.predicted = (shape.probabilities(scores) > options.threshold).to(torch::kLong);
  } else if (top_k == 1) {
    result.predicted = scores.argmax(1);
  } else {
    const torch::Tensor best = std::get<1>(scores.topk(top_k, 1));
    result.predicted =
        torch::where((best == actual.values.unsqueeze(1)).any(1), actual.values, best.select(1, 0));
  }
  return result;
}

// Unlike bincount, this does not read the largest index on the host.
torch::Tensor tally(const torch::Tensor& indices, const torch::Tensor& amounts, int64_t bins) {
  return amounts.new_zeros({bins}).scatter_add_(0, indices.flatten(), amounts.flatten());
}

}  // namespace

ClassificationMetric::ClassificationMetric(const ClassificationOptions& options) : options_(options) {
  const TaskShape shape = checked_task(options);
  if (options.top_k < 1 || options.top_k > (shape.multiclass() ? shape.width : 1)) {
    misconfigured("A metric got top_k=", options.top_k,
                  ". Give 1, or up to num_classes for a multiclass task.");
  }
}

// The statistic's rows are the fields of Counts.
torch::Tensor ClassificationMetric::initial() const {
  return torch::zeros({4, checked_task(options_).width}, torch::kLong);
}

void ClassificationMetric::update(const torch::Tensor& preds, const torch::Tensor& target) {
  const auto [predicted, actual, counts, bad_labels] = decide(options_, options_.top_k, preds, target);
  if (options_.task == Task::multiclass) {
    const int64_t classes = options_.num_classes;
    accumulate(torch::stack({tally(actual, counts * (predicted == actual), classes),
                             tally(predicted, counts, classes), tally(actual, counts, classes),
                             counts.sum().expand({classes})}),
               bad_labels);
  } else {
    accumulate(
        torch::stack({counts * predicted * actual, counts * predicted, counts * actual, counts}).sum(1),
        bad_labels);
  }
}

torch::Tensor ClassificationMetric::value_of(const torch::Tensor& statistic) const {
  const bool pooled = options_.average == Average::micro || options_.task == Task::binary;
  const std::vector<torch::Tensor> rows = (pooled ? statistic.sum(1) : statistic).unbind();
  const Counts counts = {rows[0], rows[1], rows[2], rows[3]};
  torch::Tensor scores = score(counts);
  if (pooled || options_.average == Average::none) return scores;
  torch::Tensor weights = counts.actual;
  if (options_.average == Average::macro) {
    if (options_.task == Task::multilabel) return scores.mean();
    weights = (averages_targets_only() ? counts.actual : counts.actual + counts.predicted) > 0;
  }
  return safe_divide((scores * weights).sum(), weights.sum());
}

torch::Tensor Accuracy::score(const Counts& counts) const {
  if (options_.task == Task::multiclass)
    return safe_divide(counts.hits, counts.actual, options_.zero_division);
  const torch::Tensor wrong = counts.predicted + counts.actual - 2 * counts.hits;
  return safe_divide(counts.samples - wrong, counts.samples, options_.zero_division);
}

torch::Tensor Precision::score(const Counts& counts) const {
  return safe_divide(counts.hits, counts.predicted, options_.zero_division);
}

torch::Tensor Recall::score(const Counts& counts) const {
  return safe_divide(counts.hits, counts.actual, options_.zero_division);
}

torch::Tensor F1Score::score(const Counts& counts) const {
  return safe_divide(2 * counts.hits, counts.predicted + counts.actual, options_.zero_division);
}

ConfusionMatrix::ConfusionMatrix(const ConfusionMatrixOptions& options) : options_(options), shape_{2, 2} {
  const int64_t width = checked_task(options).width;
  if (options.task == Task::multiclass) shape_ = {width, width};
  if (options.task == Task::multilabel) shape_ = {width, 2, 2};
}

torch::Tensor ConfusionMatrix::initial() const { return torch::zeros(shape_, torch::kLong); }

void ConfusionMatrix::update(const torch::Tensor& preds, const torch::Tensor& target) {
  const auto [predicted, actual, counts, bad_labels] = decide(options_, 1, preds, target);
  torch::Tensor cells = actual * shape_.back() + predicted;
  if (options_.task == Task::multilabel) cells = cells + 4 * torch::arange(shape_.front(), cells.options());
  accumulate(tally(cells, counts, c10::multiply_integers(shape_)).view(shape_), bad_labels);
}

torch::Tensor ConfusionMatrix::value_of(const torch::Tensor& statistic) const {
  if (options_.normalize == Normalize::none) return statistic;
  torch::Tensor totals = statistic;
  if (options_.normalize != Normalize::pred) totals = totals.sum(-1, /*keepdim=*/true);
  if (options_.normalize != Normalize::target) totals = totals.sum(-2, /*keepdim=*/true);
  return safe_divide(statistic, totals);
}

std::shared_ptr<Accuracy> accuracy(const ClassificationOptions& options) {
  return std::make_shared<Accuracy>(options);
}
std::shared_ptr<Precision> precision(const ClassificationOptions& options) {
  return std::make_shared<Precision>(options);
}
std::shared_ptr<Recall> recall(const ClassificationOptions& options) {
  return std::make_shared<Recall>(options);
}
std::shared_ptr<F1Score> f1_score(const ClassificationOptions& options) {
  return std::make_shared<F1Score>(options);
}
std::shared_ptr<ConfusionMatrix> confusion_matrix(const ConfusionMatrixOptions& options) {
  return std::make_shared<ConfusionMatrix>(options);
}

}  // namespace levin::metrics
