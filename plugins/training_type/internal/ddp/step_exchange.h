#pragma once

#include <levin/plugins/training_type/internal/ddp/bucket_reducer.h>
#include <levin/plugins/training_type/internal/ddp/weight_sync.h>

#include <list>
#include <vector>

namespace levin::internal {

/// Merges all ranks' statuses, and finds the lowest rank that has batches ahead.
RankStatus reduce_statuses(const RankStatus& own, GroupCollectives& ranks, int& first_with_data);

/// All that ranks exchange around a backward pass: gradients, buffers and statuses. They are under way
/// together, and waited for once.
class StepExchange {
 public:
  StepExchange(const torch::nn::Module& module, const DDPOptions& options, GroupCollectives& ranks);

  void before_backward(const BackwardPass& pass);
  /// After a pass that syncs. A second call does nothing.
  void reduce_gradients();
  /// Ends such a pass, whether or not its gradients were reduced here. Returns the merged statuses.
  RankStatus finish();
  RankStatus all_reduce_status(const RankStatus& own);

 private:
  /// The parameters that a backward pass may reach. Toggled optimizers alternate between a few.
  struct Selection {
    std::vector<bool> members;
    std::vector<size_t> indices = {};
    /// Null if there are none.
    std::unique_ptr<BucketReducer> reducer = {};
  };

  /// Moves the selection of `members` to the front.
  void select(const std::vector<bool>& members);
  std::vector<uint8_t> which_have_gradients() const;
  [[noreturn]] void refuse_unused(const std::vector<uint8_t>& has_gradient) const;

  DDPOptions options_;
  GroupCollectives& ranks_;
  NamedTensors parameters_;
  std::vector<torch::Tensor> buffers_;

  /// Those that have required gradients in any pass since the last reduction.
  std::vector<bool> pending_;
  std::list<Selection> selections_;
  /// Rank zero, until its data runs out and its buffers no longer move.
  int buffer_source_ = 0;

  // Of the pass that is under way.
  BackwardPass pass_;
  bool gradients_due_ = false;
  /// For each rank, its status and a flag for each gradient that it has.
  torch::Tensor rows_;
};

}  // namespace levin::internal
