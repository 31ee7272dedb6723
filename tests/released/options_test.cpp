// Each of 0.1.0's Trainer options: as a field, a flag, a variable and a config key.
#include "common.h"

#include <cxxopts.hpp>

#include <fstream>

namespace released {
namespace {

using Options = const levin::TrainerOptions&;

struct Setting {
  std::string name;
  std::string text;
  bool (*is_in)(Options);
};

bool is_count(const levin::DeviceRequest& request, int count) {
  return request == levin::DeviceRequest(count) || request == levin::DeviceRequest(std::to_string(count));
}

std::vector<Setting> settings() {
  return {
      {"accelerator", "cpu", [](Options o) { return o.accelerator == "cpu"; }},
      {"accumulate_grad_batches", "3", [](Options o) { return o.accumulate_grad_batches == 3; }},
      {"amp_backend", "apex", [](Options o) { return o.amp_backend == "apex"; }},
      {"amp_level", "O1", [](Options o) { return o.amp_level == "O1"; }},
      {"amp_type", "apex", [](Options o) { return o.amp_type == "apex"; }},
      {"async_checkpointing", "true", [](Options o) { return o.async_checkpointing; }},
      {"auto_select_gpus", "true", [](Options o) { return o.auto_select_gpus; }},
      {"barebones", "true", [](Options o) { return o.barebones; }},
      {"benchmark", "true", [](Options o) { return o.benchmark.value_or(false); }},
      {"channels_last", "true", [](Options o) { return o.channels_last; }},
      {"check_val_every_n_epoch", "3", [](Options o) { return o.check_val_every_n_epoch == 3; }},
      {"ckpt_path", "last", [](Options o) { return o.ckpt_path == "last"; }},
      {"cluster_environment", "mpi",
       [](Options o) { return o.cluster_environment == levin::PluginChoice("mpi"); }},
      {"default_root_dir", "runs", [](Options o) { return o.default_root_dir == "runs"; }},
      {"detect_anomaly", "true", [](Options o) { return o.detect_anomaly; }},
      {"detect_cluster", "false", [](Options o) { return !o.detect_cluster; }},
      {"deterministic", "true", [](Options o) { return o.deterministic; }},
      {"devices", "2", [](Options o) { return is_count(o.devices, 2); }},
      {"distributed_backend", "dp", [](Options o) { return o.distributed_backend == "dp"; }},
      {"distributed_timeout", "90", [](Options o) { return o.distributed_timeout == levin::Duration(90); }},
      {"enable_checkpointing", "false", [](Options o) { return !o.enable_checkpointing; }},
      {"enable_model_summary", "false", [](Options o) { return !o.enable_model_summary; }},
      {"enable_progress_bar", "false", [](Options o) { return !o.enable_progress_bar; }},
      {"fast_dev_run", "3", [](Options o) { return o.fast_dev_run == 3; }},
      {"find_unused_parameters", "true", [](Options o) { return o.find_unused_parameters; }},
      {"gpus", "2", [](Options o) { return is_count(o.gpus, 2); }},
      {"gradient_clip_algorithm", "value", [](Options o) { return o.gradient_clip_algorithm == "value"; }},
      {"gradient_clip_val", "0.5", [](Options o) { return o.gradient_clip_val == 0.5; }},
      {"gradient_compression", "bf16", [](Options o) { return o.gradient_compression == "bf16"; }},
      {"handle_signals", "false", [](Options o) { return !o.handle_signals; }},
      {"host_cache_mb", "3", [](Options o) { return o.host_cache_mb == 3; }},
      {"ipus", "2", [](Options o) { return is_count(o.ipus, 2); }},
      {"keep_on_device", "true", [](Options o) { return o.keep_on_device; }},
      {"limit_predict_batches", "3",
       [](Options o) { return o.limit_predict_batches == levin::BatchLimit(3); }},
      {"limit_test_batches", "0.5", [](Options o) { return o.limit_test_batches == levin::BatchLimit(0.5); }},
      {"limit_train_batches", "1", [](Options o) { return o.limit_train_batches == levin::BatchLimit(1); }},
      {"limit_val_batches", "0", [](Options o) { return o.limit_val_batches == levin::BatchLimit(0); }},
      {"log_every_n_steps", "3", [](Options o) { return o.log_every_n_steps == 3; }},
      {"logger", "false", [](Options o) { return !o.logger; }},
      {"max_epochs", "3", [](Options o) { return o.max_epochs == 3; }},
      {"max_steps", "1e3", [](Options o) { return o.max_steps == 1000; }},
      {"max_time", "00:00:01:30", [](Options o) { return o.max_time == levin::Duration(90); }},
      {"min_epochs", "3", [](Options o) { return o.min_epochs == 3; }},
      {"min_steps", "3", [](Options o) { return o.min_steps == 3; }},
      {"num_nodes", "3", [](Options o) { return o.num_nodes == 3; }},
      {"num_processes", "3", [](Options o) { return o.num_processes == 3; }},
      {"num_sanity_val_steps", "-1", [](Options o) { return o.num_sanity_val_steps == -1; }},
      {"num_threads", "3", [](Options o) { return o.num_threads == 3; }},
      {"onednn_matmul", "true", [](Options o) { return o.onednn_matmul; }},
      {"overfit_batches", "3", [](Options o) { return o.overfit_batches == levin::BatchLimit(3); }},
      {"plugins", "ddp", [](Options o) { return o.plugins.items() == levin::PluginChoices("ddp").items(); }},
      {"precision", "bf16", [](Options o) { return o.precision == levin::Precision("bf16-mixed"); }},
      {"profiler", "simple", [](Options o) { return o.profiler == "simple"; }},
      {"reload_dataloaders_every_n_epochs", "3",
       [](Options o) { return o.reload_dataloaders_every_n_epochs == 3; }},
      {"replace_sampler_ddp", "false", [](Options o) { return !o.replace_sampler_ddp; }},
      {"strategy", "ddp", [](Options o) { return o.strategy == "ddp"; }},
      {"sync_batchnorm", "true", [](Options o) { return o.sync_batchnorm; }},
      {"tpu_cores", "8", [](Options o) { return is_count(o.tpu_cores, 8); }},
      {"uneven_inputs", "shortest", [](Options o) { return o.uneven_inputs == "shortest"; }},
      {"use_distributed_sampler", "false", [](Options o) { return !o.use_distributed_sampler; }},
      {"val_check_interval", "0.25",
       [](Options o) { return o.val_check_interval == levin::BatchLimit(0.25); }},
  };
}

levin::TrainerOptions parsed(const std::vector<std::string>& arguments) {
  std::vector<const char*> argv = {"train"};
  argv.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  return levin::parse_args(static_cast<int>(argv.size()), argv.data());
}

TEST_CASE("0.1.0: each option is a flag, a variable and a config key") {
  const Scratch scratch;
  for (const auto& [name, text, is_in] : settings()) {
    CAPTURE(name, text);
    CHECK(!is_in(parsed({})));
    CHECK(is_in(parsed({"--" + name, text})));
    std::string dashed = "--" + name;
    std::ranges::replace(dashed, '_', '-');
    CHECK(is_in(parsed({dashed.append("=").append(text)})));

    std::string variable = "LEVIN_";
    for (const char letter : name) variable += static_cast<char>(std::toupper(letter));
    setenv(variable.c_str(), text.c_str(), 1);
    CHECK(is_in(parsed({})));
    unsetenv(variable.c_str());

    const std::filesystem::path top = scratch.path / (name + ".json");
    std::ofstream(top) << "{\"" << name << "\": \"" << text << "\"}";
    CHECK(is_in(parsed({"--config", top})));
    const std::filesystem::path nested = scratch.path / (name + ".nested.json");
    std::ofstream(nested) << "{\"trainer\": {\"" << name << "\": \"" << text << "\"}}";
    CHECK(is_in(parsed({"--config", nested})));
  }
}

TEST_CASE("0.1.0: flags beside a program's own") {
  const char* argv[] = {"train", "--barebones", "--lr", "0.5", "--fast_dev_run"};
  cxxopts::Options own("train");
  own.add_options()("lr", "Learning rate", cxxopts::value<double>());
  cxxopts::ParseResult result;
  const levin::TrainerOptions options = levin::parse_args(5, argv, own, {.max_epochs = 7}, &result);
  CHECK((options.barebones && options.fast_dev_run == 1 && options.max_epochs == 7));
  CHECK((result["lr"].as<double>() == 0.5 && options.program_options.contains("lr")));

  const levin::KnownArgs known = levin::parse_known_args(5, argv, {.max_epochs = 7});
  CHECK((known.options.barebones && known.remaining == std::vector<std::string>{"train", "--lr", "0.5"}));
}

TEST_CASE("0.1.0: each field of TrainerOptions can be named") {
  const Scratch scratch;
  levin::Trainer trainer({.accelerator = "cpu",
                          .accumulate_grad_batches = 1,
                          .amp_backend = {},
                          .amp_level = {},
                          .amp_type = {},
                          .async_checkpointing = false,
                          .auto_select_gpus = false,
                          .barebones = false,
                          .benchmark = {},
                          .callbacks = {},
                          .channels_last = false,
                          .check_val_every_n_epoch = 1,
                          .ckpt_path = {},
                          .cluster_environment = {},
                          .default_root_dir = scratch.path,
                          .detect_anomaly = false,
                          .detect_cluster = true,
                          .deterministic = false,
                          .devices = {},
                          .distributed_backend = {},
                          .distributed_timeout = std::chrono::minutes(30),
                          .enable_checkpointing = true,
                          .enable_model_summary = true,
                          .enable_progress_bar = true,
                          .fast_dev_run = 0,
                          .find_unused_parameters = false,
                          .gpus = {},
                          .gradient_clip_algorithm = "norm",
                          .gradient_clip_val = {},
                          .gradient_compression = "none",
                          .handle_signals = true,
                          .host_cache_mb = 512,
                          .ipus = {},
                          .keep_on_device = false,
                          .limit_predict_batches = 1.0,
                          .limit_test_batches = 1.0,
                          .limit_train_batches = 1.0,
                          .limit_val_batches = 1.0,
                          .log_every_n_steps = 50,
                          .logger = true,
                          .loggers = {},
                          .max_epochs = 2,
                          .max_steps = -1,
                          .max_time = {},
                          .min_epochs = 0,
                          .min_steps = 0,
                          .num_nodes = 1,
                          .num_processes = 1,
                          .num_sanity_val_steps = 2,
                          .num_threads = 0,
                          .onednn_matmul = false,
                          .overfit_batches = 0.0,
                          .plugins = {},
                          .precision = 32,
                          .profiler = {},
                          .program_options = {},
                          .reload_dataloaders_every_n_epochs = 0,
                          .replace_sampler_ddp = true,
                          .strategy = "auto",
                          .sync_batchnorm = false,
                          .tpu_cores = {},
                          .uneven_inputs = "join",
                          .use_distributed_sampler = true,
                          .val_check_interval = 1.0});
  Slope module;
  trainer.fit(module, two_batches(), two_batches());
  CHECK(module.value() == slope_after(4));
}

}  // namespace
}  // namespace released
