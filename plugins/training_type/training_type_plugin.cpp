#include <levin/core/internal/text.h>
#include <levin/optim/gradients.h>
#include <levin/plugins/training_type/training_type_plugin.h>

namespace levin {

Batch TrainingTypePlugin::run_step(Module& module, StepKind kind, const Batch& batch, int64_t batch_idx) {
  switch (kind) {
    case StepKind::training:
      return module.training_step(batch, batch_idx);
    case StepKind::validation:
      module.validation_step(batch, batch_idx);
      break;
    case StepKind::test:
      module.test_step(batch, batch_idx);
      break;
    case StepKind::predict:
      return module.predict_step(batch, batch_idx);
  }
  return {};
}

void TrainingTypePlugin::reduce_gradients(Module& /*module*/) {
  if (collectives().world_size() == 1) return;
  internal::misconfigured("The strategy ", name(),
                          " has several ranks, so it must override reduce_gradients.");
}

RankStatus TrainingTypePlugin::after_backward(Module& module, const BackwardPass& pass) {
  if (!pass.sync) return pass.status;
  reduce_gradients(module);
  return all_reduce_status(pass.status);
}

RankStatus TrainingTypePlugin::all_reduce_status(const RankStatus& own) {
  if (collectives().world_size() == 1) return own;
  const auto status_in = [](const State& parts) -> RankStatus {
    return {.fewest_batches = parts[0].as_int(),
            .most_batches = parts[1].as_int(),
            .signal = static_cast<int>(parts[2].as_int()),
            .stop = parts[3].as_bool(),
            .sync_values = parts[4].as_bool(),
            .validate = parts[5].as_bool(),
            .weight = parts[6].as_double()};
  };
  const std::vector<State> all =
      collectives().all_gather_state(State::list({own.fewest_batches, own.most_batches, own.signal, own.stop,
                                                  own.sync_values, own.validate, own.weight}));
  RankStatus merged = status_in(all.front());
  for (size_t rank = 1; rank < all.size(); ++rank) merged.merge(status_in(all[rank]));
  return merged;
}

torch::Tensor TrainingTypePlugin::gradient_norm(const std::vector<torch::Tensor>& parameters) {
  return optim::gradient_norm(parameters);
}

State TrainingTypePlugin::optimizer_state(const torch::optim::Optimizer& optimizer,
                                          const optim::ParameterNamer& namer) {
  return optim::state_dict(optimizer, namer);
}

void TrainingTypePlugin::load_optimizer_state(torch::optim::Optimizer& optimizer, const State& state,
                                              const optim::ParameterNamer& namer) {
  optim::load_state_dict(optimizer, state, namer);
}

}  // namespace levin
