#pragma once

#include <levin/core/named_only.h>
#include <levin/metrics/accumulating_metric.h>
#include <levin/metrics/task.h>

#include <memory>
#include <optional>

namespace levin::metrics {

struct ClassificationOptions {
  NamedOnly _ = {};
  Average average = Average::micro;
  /// Samples with this target are left out.
  std::optional<int64_t> ignore_index = {};
  int64_t num_classes = 0;
  int64_t num_labels = 0;
  Task task = Task::multiclass;
  /// Binary and multilabel: the probability above which a prediction is 1.
  double threshold = 0.5;
  /// Multiclass: a prediction is right if the target is among this many highest scores.
  int64_t top_k = 1;
  /// The value of 0 / 0.
  double zero_division = 0;
};

/// A ratio of true and false positives and negatives.
class ClassificationMetric : public AccumulatingMetric {
 public:
  explicit ClassificationMetric(const ClassificationOptions& options);
  void update(const torch::Tensor& preds, const torch::Tensor& target);

 protected:
  /// For each class or label, or summed over them.
  struct Counts {
    torch::Tensor hits;  ///< True positives.
    torch::Tensor predicted;
    torch::Tensor actual;
    torch::Tensor samples;
  };
  virtual torch::Tensor score(const Counts& counts) const = 0;
  /// Whether a macro average leaves out a class that was predicted, but never the target.
  virtual bool averages_targets_only() const { return options_.top_k > 1; }

  ClassificationOptions options_;

 private:
  torch::Tensor initial() const override;
  torch::Tensor value_of(const torch::Tensor& statistic) const override;
  torch::Tensor in_present_layout(const torch::Tensor& statistic) const override;
};

class Accuracy final : public ClassificationMetric {
 public:
  using ClassificationMetric::ClassificationMetric;

 private:
  torch::Tensor score(const Counts& counts) const override;
};

class Precision final : public ClassificationMetric {
 public:
  using ClassificationMetric::ClassificationMetric;

 private:
  torch::Tensor score(const Counts& counts) const override;
};

class Recall final : public ClassificationMetric {
 public:
  using ClassificationMetric::ClassificationMetric;

 private:
  torch::Tensor score(const Counts& counts) const override;
};

class F1Score final : public ClassificationMetric {
 public:
  using ClassificationMetric::ClassificationMetric;

 private:
  torch::Tensor score(const Counts& counts) const override;
  bool averages_targets_only() const override { return false; }
};

/// What a confusion matrix's entries are divided by: nothing, or the sum of their row, of their
/// column or of the matrix.
enum class Normalize { none, target, pred, all };

struct ConfusionMatrixOptions {
  NamedOnly _ = {};
  std::optional<int64_t> ignore_index = {};
  Normalize normalize = Normalize::none;
  int64_t num_classes = 0;
  int64_t num_labels = 0;
  Task task = Task::multiclass;
  double threshold = 0.5;
};

/// Rows are targets and columns predictions: [num_classes, num_classes], [2, 2] for a binary task,
/// and [num_labels, 2, 2] for a multilabel one.
class ConfusionMatrix final : public AccumulatingMetric {
 public:
  explicit ConfusionMatrix(const ConfusionMatrixOptions& options);
  void update(const torch::Tensor& preds, const torch::Tensor& target);

 private:
  torch::Tensor initial() const override;
  torch::Tensor value_of(const torch::Tensor& statistic) const override;
  torch::Tensor in_present_layout(const torch::Tensor& statistic) const override;

  ConfusionMatrixOptions options_;
  std::vector<int64_t> shape_;
};

std::shared_ptr<Accuracy> accuracy(const ClassificationOptions& options);
std::shared_ptr<Precision> precision(const ClassificationOptions& options);
std::shared_ptr<Recall> recall(const ClassificationOptions& options);
std::shared_ptr<F1Score> f1_score(const ClassificationOptions& options);
std::shared_ptr<ConfusionMatrix> confusion_matrix(const ConfusionMatrixOptions& options);

}  // namespace levin::metrics
