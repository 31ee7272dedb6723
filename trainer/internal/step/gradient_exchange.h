#pragma once

#include <levin/plugins/training_type/training_type_plugin.h>
#include <levin/trainer/internal/hooks.h>

#include <functional>

namespace levin::internal {

/// The training type's part in a backward pass. This rank's status travels with its gradients.
class GradientExchange {
 public:
  GradientExchange(const Hooks& hooks, TrainingTypePlugin& training_type,
                   std::function<RankStatus()> own_status)
      : hooks_(hooks), training_type_(training_type), own_status_(std::move(own_status)) {}

  /// Precedes backward, so that gradients can leave while it runs. `weight` is that of all batches behind
  /// this rank's gradients. Without `sync` they only accumulate.
  BackwardPass begin(bool has_loss, double weight, bool sync) const {
    BackwardPass pass{.has_loss = has_loss, .status = sync ? own_status_() : RankStatus(), .sync = sync};
    pass.status.weight = weight;
    training_type_.before_backward(hooks_.module, pass);
    return pass;
  }

  /// Follows backward. After a pass that syncs, the gradients are reduced and the result is all ranks'
  /// status.
  RankStatus finish(const BackwardPass& pass) const {
    const RankStatus ranks = [&] {
      const auto span = hooks_.phase("reduce_gradients");
      return training_type_.after_backward(hooks_.module, pass);
    }();
    if (pass.has_loss) hooks_.call(LEVIN_HOOK(on_after_backward));
    return ranks;
  }

 private:
  const Hooks& hooks_;
  TrainingTypePlugin& training_type_;
  std::function<RankStatus()> own_status_;
};

}  // namespace levin::internal
