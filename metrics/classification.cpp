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
  // Only for binary and multilabel scores, which `predicted` takes for probabilities.
  torch::Tensor predicted_from_logits = {};
  torch::Tensor has_logits = {};
};

// Whether scores are logits is known only once all have been seen. So a binary or multilabel statistic
// stacks three tensors: the counts if they are probabilities, the counts if they are logits, and the
// number of updates that had a score outside [0, 1].
torch::Tensor counted_both_ways(const Decisions& decisions,
                                const std::function<torch::Tensor(const torch::Tensor&)>& count) {
  torch::Tensor counts = count(decisions.predicted);
  if (!decisions.has_logits.defined()) return counts;
  return torch::stack({counts, count(decisions.predicted_from_logits),
                       decisions.has_logits.to(torch::kLong).expand_as(counts)});
}

// Counts of `dims` dimensions are already decided, and hold either way.
torch::Tensor as_both_ways(const torch::Tensor& statistic, Task task, size_t dims) {
  if (task == Task::multiclass || statistic.sizes().size() != dims) return statistic;
  return torch::stack({statistic, statistic, torch::zeros_like(statistic)});
}

torch::Tensor decided_counts(const torch::Tensor& statistic, size_t dims) {
  return statistic.sizes().size() == dims ? statistic
                                          : torch::where(statistic[2] > 0, statistic[1], statistic[0]);
}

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
    const torch::Tensor wide = internal::widened_scores(scores);
    result.predicted = (wide > options.threshold).to(torch::kLong);
    result.predicted_from_logits = (wide.sigmoid() > options.threshold).to(torch::kLong);
    result.has_logits = internal::has_logits(wide);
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
  const Decisions decisions = decide(options_, options_.top_k, preds, target);
  const torch::Tensor& actual = decisions.actual;
  const torch::Tensor& counts = decisions.counts;
  const int64_t classes = options_.num_classes;
  const auto count = [&](const torch::Tensor& predicted) {
    if (options_.task != Task::multiclass) {
      return torch::stack({counts * predicted * actual, counts * predicted, counts * actual, counts}).sum(1);
    }
    return torch::stack({tally(actual, counts * (predicted == actual), classes),
                         tally(predicted, counts, classes), tally(actual, counts, classes),
                         counts.sum().expand({classes})});
  };
  accumulate(counted_both_ways(decisions, count), decisions.bad_labels);
}

torch::Tensor ClassificationMetric::in_present_layout(const torch::Tensor& statistic) const {
  return as_both_ways(statistic, options_.task, 2);
}

torch::Tensor ClassificationMetric::value_of(const torch::Tensor& statistic) const {
  const bool pooled = options_.average == Average::micro || options_.task == Task::binary;
  const torch::Tensor decided = decided_counts(statistic, 2);
  const std::vector<torch::Tensor> rows = (pooled ? decided.sum(1) : decided).unbind();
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
  const Decisions decisions = decide(options_, 1, preds, target);
  const auto count = [&](const torch::Tensor& predicted) {
    torch::Tensor cells = decisions.actual * shape_.back() + predicted;
    if (options_.task == Task::multilabel) cells = cells + 4 * torch::arange(shape_.front(), cells.options());
    return tally(cells, decisions.counts, c10::multiply_integers(shape_)).view(shape_);
  };
  accumulate(counted_both_ways(decisions, count), decisions.bad_labels);
}

torch::Tensor ConfusionMatrix::in_present_layout(const torch::Tensor& statistic) const {
  return as_both_ways(statistic, options_.task, shape_.size());
}

torch::Tensor ConfusionMatrix::value_of(const torch::Tensor& statistic) const {
  torch::Tensor matrix = decided_counts(statistic, shape_.size());
  if (options_.normalize == Normalize::none) return matrix;
  torch::Tensor totals = matrix;
  if (options_.normalize != Normalize::pred) totals = totals.sum(-1, /*keepdim=*/true);
  if (options_.normalize != Normalize::target) totals = totals.sum(-2, /*keepdim=*/true);
  return safe_divide(matrix, totals);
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
