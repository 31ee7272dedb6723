#pragma once

#include <levin/core/batch.h>

#include <functional>

namespace levin::internal {

struct GradientRequest {
  /// Null on a rank whose data has run out.
  const Batch* batch = nullptr;
  int64_t batch_idx = 0;
  /// The loss is divided by this many batches.
  int64_t window = 1;
  /// Whether the gradients start from nothing, or add to those that are there.
  bool opens_window = true;
  /// What `Module::backward` is told.
  bool sync = true;
};

struct BatchLoss {
  /// What `training_step` returned, detached; undefined for a skipped batch.
  torch::Tensor value = {};
  /// Its share in the window's mean. 0 if it adds no gradients.
  double weight = 0;
};

/// The gradients of one batch: forward and backward, on this rank alone. The step around it does not
/// care how they are computed.
class BatchGradients {
 public:
  using BeginExchange = std::function<void(const BatchLoss&)>;

  virtual ~BatchGradients() = default;

  /// Adds the gradients of `weight * value / window`, times the loss scale, to the parameters' own. Calls
  /// `begin_exchange` once, also for a skipped batch, just before the first of them can arrive.
  virtual BatchLoss compute(const GradientRequest& request, const BeginExchange& begin_exchange) = 0;
};

}  // namespace levin::internal
