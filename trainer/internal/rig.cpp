#include <levin/callbacks/lambda_callback.h>
#include <levin/callbacks/model_checkpoint.h>
#include <levin/callbacks/model_summary.h>
#include <levin/callbacks/progress_bar.h>
#include <levin/callbacks/timer.h>
#include <levin/core/internal/access.h>
#include <levin/core/internal/standard_streams.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/loggers/csv_logger.h>
#include <levin/loggers/tensorboard_logger.h>
#include <levin/plugins/precision/precision_plugin.h>
#include <levin/trainer/internal/option_checks.h>
#include <levin/trainer/internal/rig.h>

#include <algorithm>
#include <typeinfo>

namespace levin::internal {
namespace {

// `fast_dev_run` and `overfit_batches` are shorthand for other options.
TrainerOptions expand_shorthand(TrainerOptions options) {
  if (std::visit([](auto amount) { return amount > 0; }, options.overfit_batches)) {
    options.limit_train_batches = options.overfit_batches;
    options.limit_val_batches = options.overfit_batches;
  }
  if (const int64_t batches = options.fast_dev_run; batches > 0) {
    options.limit_train_batches = options.limit_val_batches = batches;
    options.limit_test_batches = options.limit_predict_batches = batches;
    options.max_epochs = options.check_val_every_n_epoch = 1;
    options.max_steps = batches;
    options.max_time.reset();
    options.min_epochs = options.min_steps = options.num_sanity_val_steps = 0;
    options.val_check_interval = 1.0;
    options.logger = false;
    options.loggers.clear();
  }
  return options;
}

template <class Stock>
void add_stock(Callbacks& callbacks, bool enabled, std::string_view option) {
  const bool given = find_callback<Stock>(callbacks) != nullptr;
  if (given && !enabled) {
    misconfigured(option, "=false, but callbacks holds a ", c10::demangle(typeid(Stock).name()),
                  ". Drop one of the two.");
  }
  if (enabled && !given) callbacks.push_back(std::make_shared<Stock>());
}

// Checkpoints come last, so that they hold what the other callbacks did at the same point. Those that
// write last.ckpt come last of all, so that it holds the other savers' latest rankings.
void put_checkpoints_last(Callbacks& callbacks) {
  std::ranges::stable_sort(callbacks, {}, [](const auto& callback) {
    const auto* saver = dynamic_cast<const ModelCheckpoint*>(callback.get());
    if (saver == nullptr) return 0;
    return saver->options().save_last && !saver->options().save_weights_only ? 2 : 1;
  });
}

Callbacks with_stock_callbacks(const TrainerOptions& options, const std::shared_ptr<Callback>& time_limit) {
  Callbacks callbacks = options.callbacks;
  if (time_limit) callbacks.push_back(time_limit);
  add_stock<ProgressBar>(callbacks, options.enable_progress_bar, "enable_progress_bar");
  add_stock<ModelSummary>(callbacks, options.enable_model_summary, "enable_model_summary");
  add_stock<ModelCheckpoint>(callbacks, options.enable_checkpointing, "enable_checkpointing");
  put_checkpoints_last(callbacks);
  return callbacks;
}

std::vector<std::shared_ptr<Logger>> choose_loggers(const TrainerOptions& options) {
  if (!options.logger) return {};
  if (!options.loggers.empty()) return options.loggers;
  return {csv_logger(), tensorboard_logger()};
}

template <class Stock>
bool extends_stock(const Callback& added, const Callback& present) {
  return typeid(present) == typeid(Stock) && dynamic_cast<const Stock*>(&added) != nullptr;
}

// As in Lightning, a module's callback takes the place of the Trainer's of the same class. Lambdas
// share a class, but not a purpose.
bool takes_place_of(const Callback& added, const Callback& present) {
  return (typeid(present) == typeid(added) && typeid(added) != typeid(LambdaCallback)) ||
         extends_stock<ModelCheckpoint>(added, present) || extends_stock<ModelSummary>(added, present) ||
         extends_stock<ProgressBar>(added, present);
}

bool same_owner(const std::weak_ptr<const void>& left, const std::weak_ptr<const void>& right) {
  return !left.owner_before(right) && !right.owner_before(left);
}

}  // namespace

Rig::Rig(TrainerOptions given)
    : options(expand_shorthand(checked_options(std::move(given)))),
      loggers(choose_loggers(options)),
      first_ckpt_path(options.ckpt_path),
      time_limit_(options.max_time ? timer({.duration = options.max_time}) : nullptr),
      callbacks_(with_stock_callbacks(options, time_limit_)) {
  reserve_standard_streams();
  const AcceleratorConnector connector(options);
  plan = connector.plan();
  plan.training_type->connect(plan.placement);
  rank_zero_info(connector.describe());
  if (options.fast_dev_run > 0) {
    rank_zero_info(str("fast_dev_run: each loop runs ", options.fast_dev_run,
                       " batch(es), with no logs or checkpoints."));
  }
}

Callbacks Rig::callbacks_for(Module& module) {
  std::erase_if(module_callbacks_, [](const ModuleCallbacks& entry) { return entry.module.expired(); });
  const auto identity = Access::identity(module);
  const auto known = std::ranges::find_if(
      module_callbacks_, [&](const ModuleCallbacks& entry) { return same_owner(entry.module, identity); });
  if (known != module_callbacks_.end()) return known->callbacks;

  const Callbacks own = module.configure_callbacks();
  Callbacks merged = callbacks_;
  for (const auto& callback : own) {
    if (!callback) misconfigured(module.name(), "::configure_callbacks returned a null callback.");
    std::erase_if(
        merged, [&](const auto& other) { return other != time_limit_ && takes_place_of(*callback, *other); });
  }
  merged.insert(merged.end(), own.begin(), own.end());
  put_checkpoints_last(merged);
  module_callbacks_.push_back({identity, merged});
  return merged;
}

Callbacks Rig::callbacks_for_call(Callbacks given) const {
  if (std::ranges::count(given, std::shared_ptr<Callback>()) > 0)
    misconfigured("This call's callbacks hold a null pointer.");
  if (time_limit_ && std::ranges::count(given, time_limit_) == 0) given.push_back(time_limit_);
  put_checkpoints_last(given);
  return given;
}

bool Rig::is_fitting(const Module& module) const {
  return session->module && same_owner(*session->module, Access::identity(module));
}

void Rig::start_anew() {
  session = std::make_unique<Session>();
  plan.precision->load_state_dict({});
  for (const auto& callback : callbacks_) callback->reset_state();
  for (const ModuleCallbacks& entry : module_callbacks_) {
    for (const auto& callback : entry.callbacks) callback->reset_state();
  }
}

}  // namespace levin::internal
