#pragma once

#include <levin/core/state.h>
#include <levin/metrics/task.h>

#include <optional>
#include <string_view>

namespace levin::internal {

inline torch::Tensor tensor_or_undefined(const State& state) {
  return state.is_none() ? torch::Tensor() : state.as_tensor();
}

/// Throws if `count`, which may be undefined, is above 0. It syncs.
void refuse_bad_labels(const torch::Tensor& count);
/// Refuses a count on the CPU at once, and adds one on another device to `pending`.
void note_bad_labels(torch::Tensor& pending, const torch::Tensor& count);

[[noreturn]] void refuse_inputs(std::string_view needed, const torch::Tensor& preds,
                                const torch::Tensor& target);

/// In float64, and `otherwise` where the denominator is 0.
torch::Tensor safe_divide(const torch::Tensor& numerator, const torch::Tensor& denominator,
                          double otherwise = 0);

/// In float32, unless they are float64.
inline torch::Tensor widened_scores(const torch::Tensor& scores) {
  return scores.scalar_type() == torch::kDouble ? scores : scores.to(torch::kFloat);
}
/// A boolean scalar: whether any score is outside [0, 1].
inline torch::Tensor has_logits(const torch::Tensor& scores) { return ((scores < 0) | (scores > 1)).any(); }

/// Labels that are safe to index with. Masks stand in for selection, whose size would need a sync.
struct Labels {
  Labels(const torch::Tensor& given, int64_t classes, std::optional<int64_t> ignore_index);

  torch::Tensor values;  // Int64, clamped to the classes.
  torch::Tensor counts;  // Bool: false where the label is ignored.
  torch::Tensor bad;     // How many count, but are no class.
};

/// A classification task, which checks its inputs and turns them into rows of samples.
struct TaskShape {
  TaskShape(metrics::Task kind, int64_t num_classes, int64_t num_labels);

  bool multiclass() const { return task == metrics::Task::multiclass; }
  /// `preds` as [samples, width], or for classes as [samples]. `target` as [samples] for a
  /// multiclass task, else as [samples, width].
  std::pair<torch::Tensor, torch::Tensor> rows(const torch::Tensor& preds, const torch::Tensor& target) const;

  metrics::Task task;
  int64_t width;  // The number of classes or labels; 1 for a binary task.
};

}  // namespace levin::internal
