#include <levin/callbacks/lambda_callback.h>
#include <levin/callbacks/model_checkpoint.h>
#include <levin/callbacks/model_summary.h>
#include <levin/callbacks/progress_bar.h>
#include <levin/callbacks/timer.h>
#include <levin/core/internal/access.h>
#include <levin/core/internal/text.h>
#include <levin/trainer/internal/callback_set.h>

#include <algorithm>
#include <typeinfo>

namespace levin::internal {
namespace {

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

}  // namespace

CallbackSet::CallbackSet(const TrainerOptions& options)
    : time_limit_(options.max_time ? timer({.duration = options.max_time}) : nullptr),
      callbacks_(with_stock_callbacks(options, time_limit_)) {}

Callbacks CallbackSet::for_module(Module& module) {
  std::erase_if(module_callbacks_, [](const ModuleCallbacks& entry) { return entry.module.expired(); });
  const auto identity = Access::identity(module);
  const auto known = std::ranges::find_if(module_callbacks_, [&](const ModuleCallbacks& entry) {
    return entry.module.lock() == identity.lock();
  });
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

Callbacks CallbackSet::for_call(Callbacks given) const {
  if (std::ranges::count(given, std::shared_ptr<Callback>()) > 0)
    misconfigured("This call's callbacks hold a null pointer.");
  if (time_limit_ && std::ranges::count(given, time_limit_) == 0) given.push_back(time_limit_);
  put_checkpoints_last(given);
  return given;
}

void CallbackSet::reset_states() const {
  for (const auto& callback : callbacks_) callback->reset_state();
  for (const ModuleCallbacks& entry : module_callbacks_) {
    for (const auto& callback : entry.callbacks) callback->reset_state();
  }
}

}  // namespace levin::internal
