#include <levin/core/internal/saved_count.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/core/weights.h>
#include <levin/plugins/io/checkpoint_io.h>
#include <levin/plugins/io/internal/checkpoint_format.h>
#include <levin/trainer/internal/checkpoint_contents.h>
#include <levin/trainer/internal/loaded_checkpoint.h>
#include <levin/trainer/internal/run.h>

namespace levin::internal {
namespace {

Progress levin_progress(const State& saved) {
  return {.epoch = saved_count(saved["epoch"]),
          .epoch_batches = saved_count(saved["epoch_batches"]),
          .total_batches = saved_count(saved["total_batches"]),
          .window_batches = saved_count(saved["window_batches"]),
          .validation_due = saved["validation_due"].as_bool(),
          .epoch_schedules_stepped = saved["epoch_schedules_stepped"].as_bool(),
          .validation_batches = saved_count(saved["validation_batches"]),
          .test_batches = saved_count(saved["test_batches"])};
}

// Lightning counts an epoch as processed just before its end hooks, and advances epoch schedules in
// its last batch. So a checkpoint from the last batch or later begins the next epoch.
Progress lightning_progress(const State& checkpoint) {
  const State& loop = checkpoint["loops"]["fit_loop"];
  const State& epochs = loop["epoch_progress"]["current"];
  const State& batches = loop["epoch_loop.batch_progress"];
  Progress progress{.epoch = saved_count(epochs["processed"]),
                    .total_batches = saved_count(batches["total"]["processed"])};
  if (epochs["started"].as_int() <= progress.epoch) return progress;
  if (batches["is_last_batch"].as_bool()) {
    ++progress.epoch;
  } else {
    progress.epoch_batches = saved_count(batches["current"]["processed"]);
  }
  return progress;
}

void check_count(std::string_view what, size_t saved, size_t configured) {
  if (saved == configured) return;
  throw CheckpointError(
      str("It holds ", saved, " ", what, ", but configure_optimizers made ", configured, "."));
}

}  // namespace

LoadedCheckpoint::LoadedCheckpoint(Run& run, std::filesystem::path path)
    : run_(run), path_(std::move(path)), checkpoint_(run.rig.plan.checkpoint_io->load_checkpoint(path_)) {
  naming_the_file([&] {
    if (!checkpoint_.contains("state_dict"))
      throw CheckpointError("It has no 'state_dict'. For a file of weights alone, use load_weights.");
    if (const State* own = checkpoint_.find(kLevinKey)) {
      if (const int64_t format = (*own)[kFormatVersionKey].as_int(); format < 1 || format > kFormatVersion) {
        throw CheckpointError(str("It has format version ", format, ", and this Levin reads up to version ",
                                  kFormatVersion, ". Upgrade Levin."));
      }
      if (const State* id = own->find("run_id")) run_id_ = id->as_string();
    }
    if (const State* step = checkpoint_.find("global_step")) global_step_ = saved_count(*step);
  });
}

void LoadedCheckpoint::show_to_module() {
  run_.hooks.call_module("on_load_checkpoint", [&] { run_.module.on_load_checkpoint(checkpoint_); });
}

void LoadedCheckpoint::naming_the_file(const std::function<void()>& work) const {
  try {
    work();
  } catch (const CheckpointError& error) {
    throw CheckpointError(str("Cannot use the checkpoint ", path_, ". ", error.what()));
  }
}

void LoadedCheckpoint::restore_weights() {
  naming_the_file([&] { load_state_dict(run_.module, checkpoint_["state_dict"]); });
  rank_zero_info(str("Loaded the weights of ", path_.string()));
}

void LoadedCheckpoint::check_resumable() const {
  naming_the_file([&] {
    check_state_dict(run_.module, checkpoint_["state_dict"]);
    if (!checkpoint_.contains("optimizer_states")) {
      throw CheckpointError(
          "It holds weights alone, so a fit cannot resume from it. To start from them, use load_weights.");
    }
  });
}

void LoadedCheckpoint::restore_training() {
  run_.session.log_book.clear_epoch();
  naming_the_file([&] {
    if (const State* own = checkpoint_.find(kLevinKey)) {
      restore_session(*own);
      // Callbacks come before the optimizers, as they may have added parameter groups.
      restore_callbacks();
    } else {
      run_.session.random_state = run_.session.stream_state = {};
      run_.session.progress = lightning_progress(checkpoint_);
      run_.session.progress.global_step = global_step_;
      run_.show_progress();
      if (const State* scaler = checkpoint_.find("MixedPrecision")) run_.precision.load_state_dict(*scaler);
      rank_zero_warn(
          "The checkpoint is Lightning's: the order of data, random numbers and callbacks start afresh.");
    }
    check_optimizers();
    restore_optimizers();
    load_state_dict(run_.module, checkpoint_["state_dict"]);
  });
  run_.session.resuming = true;
  run_.session.saved_batches = run_.session.progress.total_batches;
  rank_zero_info(str("Resuming from ", path_.string(), " at epoch ", run_.session.progress.epoch, ", step ",
                     global_step_));
}

void LoadedCheckpoint::restore_session(const State& own) {
  Session& session = run_.session;
  session.progress = levin_progress(own["progress"]);
  session.progress.global_step = global_step_;
  session.data_seed = static_cast<uint64_t>(own["data_seed"].as_int());
  run_.show_progress();
  run_.precision.load_state_dict(own["precision"] == run_.precision.name() ? own["precision_state"]
                                                                           : State());
  restore_rank(own["ranks"]);
  if (const State* results = own.find("epoch_results")) session.log_book.restore_epoch_results(*results);
  note_changes(own);
}

void LoadedCheckpoint::restore_rank(const State& ranks) {
  Session& session = run_.session;
  const auto rank = static_cast<size_t>(run_.collectives.global_rank());
  const auto world_size = static_cast<size_t>(run_.collectives.world_size());
  const State& saved = ranks[rank < ranks.size() ? rank : 0];
  session.log_book.restore_latest(saved["logged"]["latest"]);
  for (size_t i = rank; i < ranks.size(); i += world_size) session.log_book.merge_epoch(ranks[i]["logged"]);
  session.random_state = rank < ranks.size() ? saved["random"] : State();
  if (!session.random_state.is_none()) run_.generators->check_state_dict(session.random_state);
  session.data_module_state = saved["data_module"];
  if (!session.data_module_state.is_none()) run_.data().load_state_dict(session.data_module_state);

  if (ranks.size() != world_size) {
    // Keeps the share of the epoch that is done.
    Progress& progress = session.progress;
    if (run_.rig.plan.shards_data) {
      progress.epoch_batches =
          progress.epoch_batches * static_cast<int64_t>(ranks.size()) / static_cast<int64_t>(world_size);
    }
    progress.window_batches = 0;
    return;
  }
  session.stream_state = saved["stream"];
  session.progress.window_weight = saved["window_weight"].as_double();
  for (const auto& parameter : run_.module.named_parameters()) {
    const State* gradient = saved["gradients"].find(parameter.key());
    const bool fits = gradient != nullptr && gradient->as_tensor().sizes() == parameter->sizes();
    parameter->mutable_grad() =
        fits ? torch::empty_like(parameter->detach()).copy_(gradient->as_tensor()) : torch::Tensor();
  }
}

void LoadedCheckpoint::note_changes(const State& own) const {
  const auto note = [](std::string_view what, const State& before, const State& now,
                       std::string_view effect) {
    if (before != now)
      rank_zero_warn(str("The ", what, " was ", before, " and is now ", now,
                         ", so the resume is not exact: ", effect, "."));
  };
  note("device", own["device"], c10::DeviceTypeName(run_.device.type(), true),
       "rounding and random numbers differ");
  note("precision", own["precision"], run_.precision.name(),
       "rounding differs, and any loss scale starts afresh");
  note("number of ranks", own["ranks"].size(), run_.collectives.world_size(),
       "batches and random numbers differ");
  if (run_.state.on_gpu && !run_.options.deterministic)
    rank_zero_info("On a GPU, a resume is exact only with deterministic=true.");
}

void LoadedCheckpoint::restore_callbacks() {
  const std::vector<std::string> keys = callback_keys(run_);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (const State* state = checkpoint_["callbacks"].find(keys[i]))
      run_.hooks.callbacks[i]->load_state_dict(*state);
  }
  run_.hooks.call(LEVIN_CALLBACK_HOOK(on_load_checkpoint), checkpoint_);
}

void LoadedCheckpoint::check_optimizers() const {
  const auto& optimizers = run_.state.optimizers;
  check_count("optimizers", checkpoint_["optimizer_states"].size(), optimizers.size());
  check_count("schedulers", checkpoint_["lr_schedulers"].size(), run_.module.lr_schedulers().size());
  const optim::ParameterNamer namer = parameter_namer(run_);
  for (size_t i = 0; i < optimizers.size(); ++i)
    optim::check_state_dict(*optimizers[i], checkpoint_["optimizer_states"][i], namer);
}

void LoadedCheckpoint::restore_optimizers() {
  const auto& optimizers = run_.state.optimizers;
  const optim::ParameterNamer namer = parameter_namer(run_);
  for (size_t i = 0; i < optimizers.size(); ++i)
    optim::load_state_dict(*optimizers[i], checkpoint_["optimizer_states"][i], namer);
  const auto schedulers = run_.module.lr_schedulers();
  for (size_t i = 0; i < schedulers.size(); ++i)
    schedulers[i]->load_state_dict(checkpoint_["lr_schedulers"][i]);
}

}  // namespace levin::internal
