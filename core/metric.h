#pragma once

#include <levin/core/state.h>

#include <vector>

namespace levin {

namespace internal {
struct Access;
}

/// A value that accumulates over batches, such as an accuracy. Each subclass adds its own `update`.
/// Passed to `log`, it is computed over all ranks and reset at the end of the epoch.
class Metric {
 public:
  virtual ~Metric() = default;

  /// What this object has accumulated since `reset`. Later updates leave the result unchanged.
  virtual State state_dict() const = 0;
  virtual void load_state_dict(const State& state) = 0;
  /// The value over everything in `parts`: results of `state_dict` from other ranks, replicas or an
  /// interrupted run, on any devices, some perhaps from before any update.
  virtual torch::Tensor compute_from(const std::vector<State>& parts) const = 0;
  /// The value over the latest update alone, without a host sync. It is what `on_step` logs.
  virtual torch::Tensor compute_latest() const = 0;
  /// The same over the latest updates of this object and of dp's replicas of it, which are on other
  /// devices. The default is the mean of their values.
  virtual torch::Tensor compute_latest_with(const std::vector<const Metric*>& replicas) const;
  virtual void reset() = 0;

  /// The value over this object's own updates. From its first `log` after a resume, that includes the
  /// batches of the same epoch before the resume.
  torch::Tensor compute() const;

 private:
  friend internal::Access;

  /// States that the Trainer keeps for this object until the epoch ends.
  std::vector<State> earlier_parts_;
};

}  // namespace levin
