#include <levin/callbacks/weight_averaging.h>
#include <levin/core/seed.h>
#include <levin/core/weights.h>
#include <levin/loggers/csv_logger.h>
#include <levin/loggers/tensorboard_logger.h>

#include "support/checks.h"
#include "support/leftovers.h"
#include "support/messages.h"
#include "support/resumable.h"
#include "support/simulated_gpu.h"
#include "support/temp_dir.h"
#include "support/tripwire.h"

#include <regex>
#include <set>

namespace levin::testing {
namespace {

struct TrippedOutcome {
  int exceptions = 0;
  State weights;
};

TrainerOptions tripped_options(const std::string& setup) {
  if (setup == "cpu") return {.accelerator = "cpu", .detect_anomaly = true, .deterministic = true};
  if (setup == "master weights") {
    return {.accelerator = "sim",
            .amp_backend = "apex",
            .amp_level = "O2",
            .async_checkpointing = true,
            .devices = {2},
            .precision = 16};
  }
  return {.accelerator = "sim", .devices = {1, 3}, .precision = "bf16", .strategy = "dp"};
}

void check_module_is_handed_back(const Module& model) {
  CHECK_FALSE(model.has_context());
  CHECK(model.is_training());
  for (const torch::Tensor& parameter : model.parameters()) {
    CHECK(parameter.is_cpu());
    CHECK(parameter.requires_grad());
  }
}

// Makes each call, and makes it again if it throws.
TrippedOutcome run_past_the_wire(const std::string& setup, Tripwire& wire) {
  const TempDir folder;
  const CapturedMessages silence;
  seed_everything(1);
  TrainerOptions options = tripped_options(setup);
  options.callbacks = {std::make_shared<TrippedCallback>(wire), weight_averaging({.decay = 0.5})};
  options.default_root_dir = folder.path();
  options.log_every_n_steps = 1;
  options.loggers = {csv_logger(), std::make_shared<TrippedLogger>(wire), tensorboard_logger()};
  Trainer trainer(options);
  TrippedModule model(wire);
  model.interval = setup == "cpu" ? Interval::epoch : Interval::step;
  TrippedData data(wire, 1);

  TrippedOutcome outcome;
  for (const auto& call : calls_through_every_hook(trainer, model, data)) {
    try {
      call();
    } catch (const Tripped&) {
      ++outcome.exceptions;
      check_module_is_handed_back(model);
      call();
    }
  }
  CHECK(trainer.global_step() == 9);
  for (const std::string& file : files_below(folder.path())) CHECK_THAT(file, !Has(".tmp"));
  outcome.weights = state_dict(model);
  return outcome;
}

std::set<std::string> virtual_functions(const std::string& type, const char* header) {
  const std::string text = read_file(std::filesystem::path(LEVIN_TESTS_DIR) / ".." / header);
  const std::regex declaration(R"(virtual \S+ (\w+)\()");
  std::set<std::string> names;
  for (std::sregex_iterator found(text.begin(), text.end(), declaration), end; found != end; ++found)
    names.insert(type + "::" + found->str(1));
  return names;
}

TEST_CASE("The tripped program reaches every hook") {
  const SimulatedGpus gpus;
  Tripwire wire;
  for (const char* setup : {"cpu", "dp"}) run_past_the_wire(setup, wire);
  std::set<std::string> missed = virtual_functions("Module", "core/module.h");
  missed.merge(virtual_functions("Callback", "core/callback.h"));
  missed.merge(virtual_functions("DataModule", "data/data_module.h"));
  for (const auto& entry : wire.calls()) missed.erase(entry.first);
  // Two describe the callback, and two run only after an exception or for another module.
  CHECK(missed == std::set<std::string>{"Callback::monitors_metrics", "Callback::on_exception",
                                        "Callback::reset_state", "Callback::state_key"});
}

TEST_CASE("An exception from any hook comes out as it is, leaves nothing behind, and costs no training") {
  const std::string setup = GENERATE("cpu", "master weights", "dp");
  const SimulatedGpus gpus;
  Tripwire counter;
  const State unbroken = run_past_the_wire(setup, counter).weights;
  const Leftovers leftovers;
  for (const auto& [hook, calls] : counter.calls()) {
    // Workers read ahead, so a late sample may be read in vain.
    const bool read_ahead = hook == "Dataset::get";
    // The schedule's step is the very thing that failed.
    const bool loses_schedule_step = hook == "Module::lr_scheduler_step";
    for (const int call : read_ahead ? std::set{1, 40} : std::set{1, (calls + 1) / 2, calls}) {
      CAPTURE(setup, hook, call, calls);
      Tripwire wire(hook, call);
      const TrippedOutcome outcome = run_past_the_wire(setup, wire);
      CHECK(outcome.exceptions == 1);
      if (!loses_schedule_step) CHECK(outcome.weights == unbroken);
      CHECK_EMPTY(leftovers.list());
    }
  }
}

TEST_CASE("An exception from on_exception does not hide the first") {
  Tripwire first("Module::training_step", 2), second("Callback::on_exception", 1);
  const CapturedMessages silence;
  TrippedModule model(first);
  Trainer trainer(quiet({.callbacks = {std::make_shared<TrippedCallback>(second)}, .max_epochs = 1}));
  CHECK_ERROR(trainer.fit(model, regression_data(3)), Tripped, Has("training_step"));
  CHECK(second.calls()["Callback::on_exception"] == 1);
  check_module_is_handed_back(model);
}

}  // namespace
}  // namespace levin::testing
