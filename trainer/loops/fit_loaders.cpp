#include <levin/core/internal/scoped_value.h>
#include <levin/core/messages.h>
#include <levin/trainer/loops/fit_loaders.h>

namespace levin::internal {

namespace {

State with_own_tensors(const State& state) {
  return state.map_tensors([](const torch::Tensor& tensor) { return tensor.clone(); });
}

}  // namespace

void FitLoaders::load() {
  origin_ = State::dict(
      {{"epoch", trainer_state_.progress.epoch}, {"data_module", data_.state_dict()}, {"random", State()}});
  // Without reloads the tensors stay shared, so that a replay buffer is neither held nor saved twice.
  if (reload_every_ > 0) {
    origin_ = with_own_tensors(origin_);
    origin_.set("random", generators_.state_dict());
  }
  ask_();
}

void FitLoaders::load_first(bool will_resume) {
  if (will_resume) before_checkpoint_ = with_own_tensors(data_.state_dict());
  load();
}

void FitLoaders::resume() {
  const State first_state = std::exchange(before_checkpoint_, {});
  const RankPosition& position = trainer_state_.position;
  const State& saved = position.loader_origin;
  const int64_t epoch = trainer_state_.progress.epoch;
  if (saved.is_none()) {
    if (reload_every_ == 0 || origin_["epoch"] == epoch) return;
    if (!position.data_module.is_none() &&
        (trainer_state_.progress.epoch_batches > 0 || epoch % reload_every_ != 0)) {
      rank_zero_warn(
          "The checkpoint does not say how its loaders were made. If train_dataloader changes the "
          "DataModule's state, "
          "other data is trained on until the next reload.");
    }
    load();
    return;
  }
  const int64_t loaded_epoch = saved["epoch"].as_int();
  if (is_due(loaded_epoch) || (reload_every_ == 0 && saved["data_module"] == first_state)) {
    origin_.set("epoch", loaded_epoch);
    if (reload_every_ > 0) origin_ = saved;
    return;
  }
  if (!saved["data_module"].is_none()) data_.load_state_dict(saved["data_module"]);
  if (!saved["random"].is_none()) generators_.load_state_dict(saved["random"]);
  {
    const ScopedValue back_then(trainer_state_.progress.epoch, loaded_epoch);
    load();
  }
  if (!position.data_module.is_none()) data_.load_state_dict(position.data_module);
}

bool FitLoaders::is_due(int64_t loaded_epoch) const {
  return reload_every_ > 0 && trainer_state_.progress.epoch / reload_every_ != loaded_epoch / reload_every_;
}

void FitLoaders::reload_if_due() {
  if (is_due(origin_["epoch"].as_int())) load();
}

void FitLoaders::save_position() {
  trainer_state_.position.data_module = data_.state_dict();
  trainer_state_.position.loader_origin = origin_;
}

}  // namespace levin::internal
