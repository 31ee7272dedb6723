#include <levin/core/internal/text.h>
#include <levin/core/weights.h>
#include <levin/plugins/io/checkpoint_io.h>
#include <levin/plugins/io/internal/checkpoint_format.h>
#include <levin/trainer/internal/checkpoint_contents.h>
#include <levin/trainer/internal/rank_zero.h>
#include <levin/trainer/internal/run.h>
#include <levin/trainer/internal/run_folders.h>

#include <map>
#include <unordered_map>

namespace levin::internal {
namespace {

State progress_state(const Progress& progress) {
  return State::dict({{"epoch", progress.epoch},
                      {"epoch_batches", progress.epoch_batches},
                      {"total_batches", progress.total_batches},
                      {"window_batches", progress.window_batches},
                      {"validation_due", progress.validation_due},
                      {"epoch_schedules_stepped", progress.epoch_schedules_stepped},
                      {"validation_batches", progress.validation_batches},
                      {"test_batches", progress.test_batches}});
}

// Between optimizer steps there are none to keep.
State accumulated_gradients(const Run& run) {
  State gradients = State::dict();
  if (run.session.progress.window_batches == 0) return gradients;
  for (const auto& parameter : run.module.named_parameters()) {
    if (parameter->grad().defined()) gradients.set(parameter.key(), parameter->grad().detach().to_dense());
  }
  return gradients;
}

State rank_state(Run& run) {
  Session& session = run.session;
  if (run.before_checkpoint) run.before_checkpoint();
  return State::dict({{"random", session.random_state},
                      {"stream", session.stream_state},
                      {"data_module", session.data_module_state},
                      {"logged", session.log_book.state_dict()},
                      {"window_weight", session.progress.window_weight},
                      {"gradients", accumulated_gradients(run)}});
}

void add_training_state(Run& run, State& checkpoint, State& own) {
  const optim::ParameterNamer namer = parameter_namer(run);
  State optimizers = State::list();
  for (const auto& optimizer : run.state.optimizers)
    optimizers.push_back(optim::state_dict(*optimizer, namer));
  State schedulers = State::list();
  for (const OptimizerConfig& config : run.state.optimizer_configs) {
    if (config.scheduler) schedulers.push_back(config.scheduler->state_dict());
  }
  State callbacks = State::dict();
  const std::vector<std::string> keys = callback_keys(run);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (State state = run.hooks.callbacks[i]->state_dict(); !state.is_none())
      callbacks.set(keys[i], std::move(state));
  }
  checkpoint.set("optimizer_states", std::move(optimizers));
  checkpoint.set("lr_schedulers", std::move(schedulers));
  checkpoint.set("callbacks", std::move(callbacks));

  own.set("progress", progress_state(run.session.progress));
  own.set("data_seed", static_cast<int64_t>(run.session.data_seed));
  own.set("device", c10::DeviceTypeName(run.device.type(), true));
  own.set("precision", run.precision.name());
  State precision = run.precision.state_dict();
  own.set("precision_state", precision);
  if (run.precision.scales_loss()) {
    // Where Lightning looks for its scaler's state.
    precision.erase("master_weights");
    checkpoint.set("MixedPrecision", std::move(precision));
  }
  own.set("run_id", run_id_of(run.session.log_dir));
  const Progress& progress = run.session.progress;
  if (progress.epoch_batches > 0 && (progress.validation_due || run.state.is_last_batch)) {
    own.set("epoch_results", run.session.log_book.epoch_results(run.collectives));
  }
  own.set("ranks", State::list(run.collectives.all_gather_state(rank_state(run))));
}

State make_checkpoint(Run& run, bool weights_only) {
  const bool fitted = run.rig.is_fitting(run.module) && run.session.optimizers;
  State checkpoint = State::dict({{"epoch", fitted ? run.state.current_epoch : 0},
                                  {"global_step", fitted ? run.state.global_step : 0},
                                  {kLightningVersionKey, kLightningVersion},
                                  {"state_dict", state_dict(run.module)}});
  if (run.module.hparams().size() > 0) {
    checkpoint.set("hparams_name", "kwargs");
    checkpoint.set("hyper_parameters", run.module.hparams());
  }
  State own = State::dict({{kFormatVersionKey, kFormatVersion}});
  if (fitted && !weights_only) add_training_state(run, checkpoint, own);
  checkpoint.set(kLevinKey, std::move(own));
  run.hooks.call(LEVIN_HOOK(on_save_checkpoint), checkpoint);
  return checkpoint;
}

void with_files(Run& run, const std::function<void(CheckpointIO&)>& work) {
  try {
    on_rank_zero(run.collectives, [&] {
      work(*run.rig.plan.checkpoint_io);
      return State();
    });
  } catch (...) {
    run.state.saving_failed = true;
    throw;
  }
}

}  // namespace

void write_checkpoint(Run& run, const std::vector<std::filesystem::path>& paths, bool weights_only) {
  const auto span = run.hooks.phase("save_checkpoint");
  const State checkpoint = make_checkpoint(run, weights_only);
  with_files(run, [&](CheckpointIO& files) {
    // A resume goes on from here, so the logs must already reach this far.
    run.rig.loggers.save();
    files.save_checkpoints(checkpoint, paths);
  });
}

void erase_checkpoint(Run& run, const std::filesystem::path& path) {
  with_files(run, [&](CheckpointIO& files) { files.remove_checkpoint(path); });
}

void wait_for_checkpoints(Run& run) {
  with_files(run, [](CheckpointIO& files) { files.wait(); });
}

std::vector<std::string> callback_keys(const Run& run) {
  std::vector<std::string> keys;
  std::map<std::string, int> uses;
  for (const auto& callback : run.hooks.callbacks) {
    const std::string key = callback->state_key();
    const int use = ++uses[key];
    keys.push_back(use == 1 ? key : str(key, " #", use));
  }
  return keys;
}

optim::ParameterNamer parameter_namer(const Run& run) {
  std::unordered_map<const void*, std::string> names;
  for (const auto& parameter : run.module.named_parameters())
    names.try_emplace(parameter->unsafeGetTensorImpl(), parameter.key());
  return [names = std::move(names), &precision = run.precision](const torch::Tensor& optimized) {
    const auto found = names.find(precision.model_parameter(optimized).unsafeGetTensorImpl());
    return found == names.end() ? std::string() : found->second;
  };
}

}  // namespace levin::internal
