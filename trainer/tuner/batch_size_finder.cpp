#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/trainer/tuner/batch_size_finder.h>
#include <levin/trainer/tuner/internal/trial.h>

#include <algorithm>
#include <array>
#include <new>

namespace levin {
namespace {

enum class TrialOutcome { fits, holds_all_data, exceeds_data, out_of_memory };

void check_search(const ScaleBatchSizeOptions& options) {
  using internal::misconfigured;
  if (options.mode != "power" && options.mode != "binsearch") {
    misconfigured("scale_batch_size: mode=\"", options.mode, "\" must be \"power\" or \"binsearch\".");
  }
  if (options.init_val < 1 || options.init_val > options.max_val) {
    misconfigured("scale_batch_size: init_val=", options.init_val,
                  " must be from 1 to max_val=", options.max_val, ".");
  }
  if (!(options.margin >= 0 && options.margin < 1)) {
    misconfigured("scale_batch_size: margin=", options.margin, " must be at least 0 and below 1.");
  }
  if (options.max_trials < 1 || options.steps_per_trial < 1) {
    misconfigured("scale_batch_size: max_trials=", options.max_trials,
                  " and steps_per_trial=", options.steps_per_trial, " must be at least 1.");
  }
}

// Only the GPU's caching allocator has an exception class for it.
bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
      dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    return true;
  // cuDNN tries one algorithm after another, and says only that none was left.
  constexpr std::array kSigns = {"can't allocate memory",    "out of memory",
                                 "_STATUS_ALLOC_FAILED",     "_ALLOCATION_FAILED",
                                 "unable to find an engine", "Unable to find a valid cuDNN algorithm"};
  const std::string message = internal::message_of(error);
  return std::ranges::any_of(kSigns,
                             [&](const char* sign) { return message.find(sign) != std::string::npos; });
}

// Each trial needs a Trainer of its own, but one report of the devices is enough.
Trainer trial_trainer(const TrainerOptions& options, bool quiet) {
  std::optional<MessageRedirect> silence;
  if (quiet) silence.emplace([](MessageKind /*kind*/, std::string_view /*text*/) {});
  Trainer trainer(options);
  if (trainer.world_size() > 1) {
    internal::misconfigured(
        "scale_batch_size cannot run on ", trainer.world_size(), " processes, since one that runs out ",
        "of memory ends them all. Search with devices=1: the size found is that of each process.");
  }
  return trainer;
}

TrialOutcome try_batch_size(Trainer trainer, Module& module, const DataLoader& loader,
                            std::string& last_error) {
  if (loader.size() == 0) return TrialOutcome::exceeds_data;
  try {
    internal::run_trial(trainer, module, loader, std::make_shared<internal::TrialCallback>());
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;
    last_error = internal::message_of(error);
    return TrialOutcome::out_of_memory;
  }
  return loader.size() == 1 ? TrialOutcome::holds_all_data : TrialOutcome::fits;
}

}  // namespace

int64_t scale_batch_size(const TrainerOptions& trainer_options, Module& module,
                         const std::function<DataLoader(int64_t)>& make_loader,
                         const ScaleBatchSizeOptions& options) {
  check_search(options);
  const TrainerOptions for_trials = internal::trial_options(trainer_options, options.steps_per_trial);
  constexpr std::array kVerdicts = {"fits", "fits, and holds all the data", "is more than the data",
                                    "runs out of memory"};
  int64_t fitting = 0;
  std::optional<int64_t> failing;
  bool ran_out = false;
  std::string last_error;
  int64_t size = options.init_val;
  for (int trial = 0; trial < options.max_trials && size > fitting; ++trial) {
    Trainer trainer = trial_trainer(for_trials, trial > 0);
    const TrialOutcome outcome = try_batch_size(std::move(trainer), module, make_loader(size), last_error);
    rank_zero_info(
        internal::str("scale_batch_size: ", size, " ", kVerdicts[static_cast<size_t>(outcome)], "."));
    ran_out = ran_out || outcome == TrialOutcome::out_of_memory;
    if (outcome == TrialOutcome::holds_all_data && !ran_out) return size;
    if (outcome == TrialOutcome::fits || outcome == TrialOutcome::holds_all_data) {
      fitting = size;
    } else {
      failing = size;
    }
    if (failing && fitting > 0 && options.mode == "power") break;
    size = failing ? fitting + (*failing - fitting) / 2 : size + std::min(size, options.max_val - size);
  }
  if (fitting == 0) {
    internal::misconfigured(
        "scale_batch_size found no size that works, down to ", *failing, ". ",
        ran_out ? "Try a lower precision or a smaller model. The last error was: " + last_error
                : "The loader is empty.");
  }
  if (options.mode == "power" || !ran_out) return fitting;
  return std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(fitting) * (1 - options.margin)));
}

}  // namespace levin
