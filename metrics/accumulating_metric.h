#pragma once

#include <levin/core/metric.h>

#include <vector>

namespace levin::metrics {

/// A metric whose state is one tensor, such as a sum and a count, on the device of its inputs.
/// A subclass's `update` passes each batch's statistic to `accumulate`.
class AccumulatingMetric : public Metric {
 public:
  State state_dict() const override;
  void load_state_dict(const State& state) override;
  torch::Tensor compute_from(const std::vector<State>& parts) const override;
  torch::Tensor compute_latest() const override;
  torch::Tensor compute_latest_with(const std::vector<const Metric*>& replicas) const override;
  void reset() override;

 protected:
  /// `bad_labels` counts labels outside the classes. On the CPU they are an error at once, and on
  /// other devices at `compute`, which spares a host sync.
  void accumulate(const torch::Tensor& statistic, const torch::Tensor& bad_labels = {});

  /// The statistic of no data.
  virtual torch::Tensor initial() const = 0;
  /// The statistic of two parts of the data together, in a new tensor.
  virtual torch::Tensor merge(const torch::Tensor& a, const torch::Tensor& b) const { return a + b; }
  /// The metric's value, without a host sync.
  virtual torch::Tensor value_of(const torch::Tensor& statistic) const = 0;
  /// Brings a statistic of an earlier layout, as saved states may hold, into the present one.
  virtual torch::Tensor in_present_layout(const torch::Tensor& statistic) const { return statistic; }

 private:
  torch::Tensor merged(const torch::Tensor& before, const torch::Tensor& more) const;

  torch::Tensor total_;
  torch::Tensor latest_;
  torch::Tensor bad_labels_;
};

}  // namespace levin::metrics
