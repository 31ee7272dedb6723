#pragma once

#include <levin/core/module.h>
#include <levin/trainer/trainer_options.h>

#include <memory>
#include <vector>

namespace levin::internal {

using Callbacks = std::vector<std::shared_ptr<Callback>>;

template <class T>
std::shared_ptr<T> find_callback(const Callbacks& callbacks) {
  for (const auto& callback : callbacks) {
    if (auto found = std::dynamic_pointer_cast<T>(callback)) return found;
  }
  return nullptr;
}

/// Chooses the callbacks of each call, and their order, from the user's, the stock ones and the modules' own.
class CallbackSet {
 public:
  explicit CallbackSet(const TrainerOptions& options);

  const Callbacks& of_trainer() const { return callbacks_; }
  /// The Trainer's callbacks with the module's own.
  Callbacks for_module(Module& module);
  /// What runs when a call names its own callbacks.
  Callbacks for_call(Callbacks given) const;
  void reset_states() const;

 private:
  struct ModuleCallbacks {
    std::weak_ptr<const void> module;
    Callbacks callbacks;
  };

  /// The Timer of `max_time`, which no other callback replaces; or null.
  std::shared_ptr<Callback> time_limit_;
  Callbacks callbacks_;
  std::vector<ModuleCallbacks> module_callbacks_;
};

}  // namespace levin::internal
