#pragma once

#include <levin/plugins/training_type/internal/ballot.h>
#include <levin/plugins/training_type/internal/bucket_reducer.h>
#include <levin/plugins/training_type/internal/weight_sync.h>

#include <list>
#include <optional>
#include <vector>

namespace levin::internal {

/// All that ranks exchange around a backward pass: gradients, buffers and votes. They are under way
/// together, and waited for once. The calls are those of Voting.
class StepExchange {
 public:
  StepExchange(const torch::nn::Module& module, const DDPOptions& options, GroupCollectives& ranks);

  void before_backward(bool has_loss, bool reduce, const RankStatus& vote);
  /// Only after a `before_backward` with `reduce`.
  RankStatus after_backward(bool has_loss, const RankStatus& vote);
  RankStatus agree(const RankStatus& vote);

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
  std::optional<PackedBroadcast> buffer_broadcast_;
  std::optional<Ballot> ballot_;
};

}  // namespace levin::internal
