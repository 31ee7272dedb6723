#pragma once

#include <levin/trainer/internal/run.h>

#include <functional>
#include <optional>

namespace levin::internal {

/// Turns one training batch into gradients and optimizer steps, automatically or as the module asks.
class Optimization {
 public:
  using Optimizer = torch::optim::Optimizer;

  struct Outcome {
    /// Detached, or undefined for a skipped batch.
    torch::Tensor loss = {};
    /// Everyone's votes, if the batch reduced gradients.
    std::optional<RankStatus> tally = {};
    /// The batch counts towards `global_step`.
    bool stepped = false;
    /// The optimizers were given gradients.
    bool updated = false;
  };

  /// Refuses options that the module's way of optimising cannot honour.
  Optimization(Run& run, std::function<RankStatus()> cast_vote);
  Optimization(const Optimization&) = delete;
  Optimization& operator=(const Optimization&) = delete;
  ~Optimization() { run_.optimization = nullptr; }

  /// Whether this batch ends its accumulation window.
  bool closes_window(int64_t batch_idx) const;
  /// `batch` is null on a rank whose data has run out.
  Outcome run_batch(const Batch* batch, int64_t batch_idx);

  // What the module calls back, from inside `run_batch`.
  void step(Optimizer& optimizer);
  void manual_backward(const torch::Tensor& loss, const BackwardOptions& options);
  void manual_step(Optimizer& optimizer, const std::function<torch::Tensor()>& closure);

 private:
  void run_automatic();
  void run_manual();
  torch::Tensor forward();
  bool compute_gradients(bool reduce);
  void backward(const torch::Tensor& loss, double weight, const BackwardOptions& options);
  void correct_mean();
  void finish_gradients(Optimizer& optimizer);
  void step_with_closure(Optimizer& optimizer);
  void require_manual(const char* function) const;

  Run& run_;
  std::function<RankStatus()> cast_vote_;

  // The batch in progress.
  const Batch* batch_ = nullptr;
  int64_t batch_idx_ = 0;
  double loss_weight_ = 1;
  Outcome outcome_;
};

}  // namespace levin::internal
