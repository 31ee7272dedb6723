#pragma once

#include <levin/core/metric.h>
#include <levin/core/named_only.h>
#include <levin/metrics/task.h>

#include <memory>
#include <optional>
#include <vector>

namespace levin::metrics {

struct AUROCOptions {
  NamedOnly _ = {};
  /// A multiclass task has no micro average.
  Average average = Average::macro;
  std::optional<int64_t> ignore_index = {};
  int64_t num_classes = 0;
  int64_t num_labels = 0;
  Task task = Task::multiclass;
};

/// The exact area under the ROC curve, each class against the rest. It keeps every score until
/// `reset`. A class without positives or without negatives has the area 0.
class AUROC final : public Metric {
 public:
  explicit AUROC(const AUROCOptions& options);
  void update(const torch::Tensor& preds, const torch::Tensor& target);

  State state_dict() const override;
  void load_state_dict(const State& state) override;
  torch::Tensor compute_from(const std::vector<State>& parts) const override;
  torch::Tensor compute_latest() const override;
  torch::Tensor compute_latest_with(const std::vector<const Metric*>& replicas) const override;
  void reset() override;

 private:
  torch::Tensor value_of(const torch::Tensor& scores, const torch::Tensor& truth) const;

  AUROCOptions options_;
  int64_t width_;
  // A [samples, width] tensor for each update. Truth is 1, 0, or -1 where the target is ignored.
  std::vector<torch::Tensor> scores_;
  std::vector<torch::Tensor> truth_;
  torch::Tensor bad_labels_;
  // The leading rows that a state of Levin 0.1 has brought, which kept probabilities in place of logits.
  int64_t probability_rows_ = 0;
};

std::shared_ptr<AUROC> auroc(const AUROCOptions& options);

}  // namespace levin::metrics
