// How a Run begins and ends. run_services.cpp has what it does for the loops and the Context.
#include <levin/accelerators/accelerator.h>
#include <levin/core/internal/seeds.h>
#include <levin/core/internal/standard_streams.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/optim/optimizer_state.h>
#include <levin/plugins/io/checkpoint_io.h>
#include <levin/plugins/training_type/ddp2.h>
#include <levin/plugins/training_type/single_device.h>
#include <levin/trainer/internal/checkpoint_contents.h>
#include <levin/trainer/internal/checkpoint_lookup.h>
#include <levin/trainer/internal/clipping.h>
#include <levin/trainer/internal/first_error.h>
#include <levin/trainer/internal/loaded_checkpoint.h>
#include <levin/trainer/internal/module_placement.h>
#include <levin/trainer/internal/process_settings.h>
#include <levin/trainer/internal/rank_zero.h>
#include <levin/trainer/internal/run.h>
#include <levin/trainer/internal/run_folders.h>
#include <levin/trainer/internal/run_logs.h>

#include <algorithm>
#include <tuple>

namespace levin::internal {
namespace {

constexpr size_t kMostTraceEvents = 1'000'000;

std::filesystem::path requested_checkpoint(const Rig& rig, Stage stage, const RunOptions& given) {
  if (stage != Stage::fit) return given.ckpt_path;
  // A checkpoint's step would already be past fast_dev_run's limit.
  if (rig.options.fast_dev_run > 0) return {};
  return given.ckpt_path.empty() ? rig.first_ckpt_path : given.ckpt_path;
}

// A fit continues the session of its own module.
Session& session_for(Rig& rig, const Module& module, Stage stage) {
  if (stage != Stage::fit) return *rig.session;
  if (rig.session->module && !rig.is_fitting(module)) rig.start_anew();
  rig.session->module = Access::identity(module);
  return *rig.session;
}

// A subclass of a stock plugin may have a name of its own.
std::string stock_name_of(const TrainingTypePlugin& plugin) {
  if (dynamic_cast<const DDP2Plugin*>(&plugin) != nullptr) return "ddp2";
  if (dynamic_cast<const DDPPlugin*>(&plugin) != nullptr) return "ddp";
  if (dynamic_cast<const DataParallelPlugin*>(&plugin) != nullptr) return "dp";
  return dynamic_cast<const SingleDevicePlugin*>(&plugin) != nullptr ? "single_device" : plugin.name();
}

std::unique_ptr<Profiler> make_profiler(const TrainerOptions& options) {
  if (options.profiler.empty()) return nullptr;
  return std::make_unique<Profiler>(options.profiler == "trace" ? kMostTraceEvents : 0);
}

void check_config(const OptimizerConfig& config) {
  if (!config.optimizer) misconfigured("configure_optimizers returned a null optimizer.");
  if (config.frequency < 1)
    misconfigured("configure_optimizers returned frequency=", config.frequency,
                  ", which must be at least 1.");
  if (config.scheduler && config.scheduler->optimizer() != config.optimizer) {
    misconfigured("configure_optimizers returned a scheduler that belongs to another optimizer.");
  }
}

std::vector<std::shared_ptr<torch::optim::Optimizer>> distinct_optimizers(
    const std::vector<OptimizerConfig>& configs) {
  std::vector<std::shared_ptr<torch::optim::Optimizer>> optimizers;
  for (const OptimizerConfig& config : configs) {
    if (std::ranges::find(optimizers, config.optimizer) == optimizers.end())
      optimizers.push_back(config.optimizer);
  }
  return optimizers;
}

}  // namespace

Run::Claim::Claim(Rig& owner, const Module& model) : rig(owner) {
  if (model.has_context())
    misconfigured(model.name(), " is already in a run. A hook cannot start another with the same module.");
  if (rig.running.exchange(true))
    misconfigured("This Trainer is already in a run. A hook or another thread needs a Trainer of its own.");
}

Run::Run(Rig& owner, Module& model, DataModule* data, Stage stage, RunOptions given)
    : claim_(owner, model),
      rig(owner),
      module(model),
      options(rig.options),
      run_options(std::move(given)),
      training_type(*rig.plan.training_type),
      precision(*rig.plan.precision),
      collectives(training_type.collectives()),
      device(training_type.root_device()),
      session(session_for(rig, module, stage)),
      state{.module = &module,
            .services = this,
            .collectives = &collectives,
            .logger = &rig.loggers,
            .has_logger = !rig.loggers.empty(),
            .log_dir = session.log_dir,
            .stage = stage,
            .fast_dev_run = options.fast_dev_run > 0,
            .training_type = stock_name_of(training_type),
            .precision = precision.name(),
            .on_gpu = rig.plan.placement.accelerator->is_gpu(),
            .use_amp = precision.is_mixed(),
            .should_stop = stage == Stage::fit ? rig.should_stop : std::make_shared<std::atomic<bool>>(false),
            .accumulate_grad_batches = options.accumulate_grad_batches,
            .gradient_clip_algorithm = clip_algorithm_of(options),
            .gradient_clip_val = options.gradient_clip_val.value_or(0)},
      profiler_(make_profiler(options)),
      context_(Access::make_context(state, session.log_book, device)),
      hooks{
          run_options.callbacks ? rig.callbacks_for_call(*run_options.callbacks) : rig.callbacks_for(module),
          module, *context_, profiler_.get()},
      data_(data),
      transfer_(std::make_unique<BatchTransfer>(device)) {
  if (rig.is_fitting(module) && session.optimizers) {
    state.optimizer_configs = *session.optimizers;
    state.optimizers = distinct_optimizers(state.optimizer_configs);
  }
  state.callbacks = hooks.callbacks;
  session.log_book.place = {};
  show_progress();
  Access::context_of(module) = context_.get();
}

Run::~Run() { Access::context_of(module) = nullptr; }

void Run::execute(const std::function<void()>& loop) {
  reserve_standard_streams();
  const ProcessSettings settings(options, device, ranks_sharing_cores(rig.plan));
  FirstError error;
  error.attempt([&] {
    begin();
    loop();
    finish();
  });
  session.log_book.place = {};
  if (const std::exception_ptr failure = error.get()) {
    failing_ = true;
    // Callbacks are to find the files as they will stay, and may save one more.
    try {
      rig.plan.checkpoint_io->wait();
    } catch (...) {
      state.saving_failed = true;
    }
    for (const auto& callback : hooks.callbacks)
      error.attempt([&] { callback->on_exception(*context_, failure); });
    error.attempt([&] { rig.plan.checkpoint_io->wait(); });
    error.attempt([&] { rig.loggers.finalize("failed"); });
    error.attempt([&] { training_type.on_exception(failure); });
    // A fit that goes on without the checkpoint must not write over that checkpoint's run.
    if (folder_before_resume_)
      std::tie(session.log_dir, session.log_dir_is_borrowed) = *folder_before_resume_;
  }
  error.attempt([&] { release(); });
  error.rethrow();
}

void Run::begin() {
  rig.plan.placement.accelerator->setup(device, collectives.local_rank());
  on_device_ = true;
  transfer_ = rig.plan.placement.accelerator->make_batch_transfer(device);
  generators.emplace(training_type.scatters_batches() ? rig.plan.placement.devices : std::vector{device});

  if (collectives.local_rank() == 0) {
    data().prepare_data();
    module.prepare_data();
  }
  collectives.barrier();
  if (session.progress.total_batches == 0) {
    session.data_seed =
        static_cast<uint64_t>(collectives.broadcast_state(static_cast<int64_t>(current_seed())).as_int());
  }

  const std::filesystem::path requested = requested_checkpoint(rig, state.stage, run_options);
  if (state.stage != Stage::fit && requested.empty() && !rig.first_ckpt_path.empty()) {
    rank_zero_warn(str("The option ckpt_path=", rig.first_ckpt_path.string(),
                       " is where the first fit resumes from. For ", to_string(state.stage),
                       " to take its weights, pass it to that call."));
  }
  FoundCheckpoint found = find_checkpoint(*this, requested);
  state.ckpt_path = found.file;
  if (!found.file.empty()) checkpoint_ = std::make_unique<LoadedCheckpoint>(*this, found.file);
  if (checkpoint_ && requested == "last" && found.log_dir.empty()) {
    // The file is in a `dirpath` of the user's, and itself says which run it belongs to.
    const auto find = [&] {
      return State(find_run_folder(options.default_root_dir, checkpoint_->run_id()).string());
    };
    found.log_dir = on_rank_zero(collectives, find).as_string();
  }
  if (state.stage == Stage::fit && !found.log_dir.empty())
    folder_before_resume_ = {session.log_dir, session.log_dir_is_borrowed};
  choose_log_dir(*this, found.log_dir);
  if (!checkpoint_ || state.stage != Stage::fit) start_logs(*this, std::nullopt);
  data().setup(state.stage);
  hooks.call(LEVIN_HOOK(setup), state.stage);
}

void Run::set_up() {
  if (checkpoint_) checkpoint_->show_to_module();
  place_module(module, device, precision, options.channels_last);

  if (state.stage == Stage::fit) {
    configure_optimizers();
    if (checkpoint_) start_logs(*this, checkpoint_->global_step());
  } else if (checkpoint_) {
    checkpoint_->restore_weights();
  }
  checkpoint_.reset();

  training_type.setup(module, state.stage);
  if (state.stage == Stage::fit) precision.setup(module, state.optimizers, device);
  plugins_set_up_ = true;
  if (module.hparams().size() > 0 &&
      rig.logged_hparams != State::list({state.log_dir.string(), module.hparams()})) {
    rig.loggers.log_hyperparams(module.hparams());
    rig.logged_hparams = State::list({state.log_dir.string(), module.hparams()});
  }
}

void Run::configure_optimizers() {
  if (checkpoint_) checkpoint_->check_resumable();
  if (!session.optimizers || checkpoint_) {
    session.optimizers.reset();
    state.optimizer_configs =
        hooks.call_module("configure_optimizers", [&] { return module.configure_optimizers(); }).configs();
    for (const OptimizerConfig& config : state.optimizer_configs) check_config(config);
    state.optimizers = distinct_optimizers(state.optimizer_configs);
  }
  if (checkpoint_) {
    try {
      checkpoint_->restore_training();
    } catch (...) {
      // Half of a checkpoint is nothing to continue from.
      session.module = std::weak_ptr<const void>();
      throw;
    }
  }
  for (const auto& optimizer : state.optimizers) optim::move_state(*optimizer);
  session.optimizers = state.optimizer_configs;
  rig.first_ckpt_path.clear();
  folder_before_resume_.reset();
}

void Run::finish() {
  wait_for_checkpoints(*this);
  data().teardown(state.stage);
  hooks.call(LEVIN_HOOK(teardown), state.stage);
  on_rank_zero(collectives, [&] {
    rig.loggers.finalize("success");
    return State();
  });
  if (!profiler_) return;
  rank_zero_print(profiler_->report());
  if (options.profiler == "trace" && collectives.is_global_zero()) {
    const auto path = state.log_dir / str(to_string(state.stage), "_trace.json");
    profiler_->write_trace(path, collectives.global_rank());
    rank_zero_info("Wrote the trace " + path.string());
  }
}

void Run::release() {
  FirstError error;
  plugins_set_up_ = false;
  for (const auto& optimizer : state.optimizers) module.untoggle_optimizer(*optimizer);
  error.attempt([&] { training_type.teardown(); });
  error.attempt([&] { precision.teardown(); });
  transfer_ = std::make_unique<BatchTransfer>(device);
  if (on_device_ && !options.keep_on_device && !device.is_cpu()) {
    error.attempt([&] {
      move_module(module, torch::kCPU);
      for (const auto& optimizer : state.optimizers) optim::move_state(*optimizer);
    });
  }
  if (on_device_) error.attempt([&] { rig.plan.placement.accelerator->teardown(device); });
  error.rethrow();
}

}  // namespace levin::internal
