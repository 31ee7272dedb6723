// Each public header of 0.1.0, by its path.
#include <levin/accelerators/accelerator.h>
#include <levin/accelerators/batch_transfer.h>
#include <levin/accelerators/cpu_accelerator.h>
#include <levin/accelerators/cpu_device_manager.h>
#include <levin/accelerators/cuda_device_manager.h>
#include <levin/accelerators/device_manager.h>
#include <levin/accelerators/gpu_accelerator.h>
#include <levin/accelerators/pick_gpus.h>
#include <levin/accelerators/registry.h>
#include <levin/callbacks/backbone_finetuning.h>
#include <levin/callbacks/device_stats_monitor.h>
#include <levin/callbacks/early_stopping.h>
#include <levin/callbacks/gradient_accumulation_scheduler.h>
#include <levin/callbacks/lambda_callback.h>
#include <levin/callbacks/learning_rate_monitor.h>
#include <levin/callbacks/model_checkpoint.h>
#include <levin/callbacks/model_summary.h>
#include <levin/callbacks/prediction_writer.h>
#include <levin/callbacks/progress_bar.h>
#include <levin/callbacks/throughput_monitor.h>
#include <levin/callbacks/timer.h>
#include <levin/callbacks/weight_averaging.h>
#include <levin/core/activation_checkpoint.h>
#include <levin/core/batch.h>
#include <levin/core/callback.h>
#include <levin/core/collectives.h>
#include <levin/core/context.h>
#include <levin/core/errors.h>
#include <levin/core/log_options.h>
#include <levin/core/logger.h>
#include <levin/core/lr_scheduler.h>
#include <levin/core/managed_optimizer.h>
#include <levin/core/messages.h>
#include <levin/core/metric.h>
#include <levin/core/metrics.h>
#include <levin/core/module.h>
#include <levin/core/named_only.h>
#include <levin/core/optimizers.h>
#include <levin/core/registry.h>
#include <levin/core/seed.h>
#include <levin/core/stage.h>
#include <levin/core/state.h>
#include <levin/core/weights.h>
#include <levin/data/collate.h>
#include <levin/data/data_loader.h>
#include <levin/data/data_module.h>
#include <levin/data/dataset.h>
#include <levin/data/iterable_dataset.h>
#include <levin/data/sampler.h>
#include <levin/data/shard.h>
#include <levin/data/subset.h>
#include <levin/data/tensor_dataset.h>
#include <levin/data/torch_dataset.h>
#include <levin/levin.h>
#include <levin/loggers/csv_logger.h>
#include <levin/loggers/tensorboard_logger.h>
#include <levin/metrics/accumulating_metric.h>
#include <levin/metrics/aggregation.h>
#include <levin/metrics/auroc.h>
#include <levin/metrics/classification.h>
#include <levin/metrics/perplexity.h>
#include <levin/metrics/regression.h>
#include <levin/metrics/task.h>
#include <levin/optim/fused_optimizer.h>
#include <levin/optim/gradients.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/optimizers.h>
#include <levin/optim/resize_parameter.h>
#include <levin/optim/schedulers.h>
#include <levin/parsing/batch_limit.h>
#include <levin/parsing/device_request.h>
#include <levin/parsing/duration.h>
#include <levin/parsing/precision.h>
#include <levin/plugins/environments/cluster_environment.h>
#include <levin/plugins/environments/detection.h>
#include <levin/plugins/environments/local_environment.h>
#include <levin/plugins/environments/mpi_environment.h>
#include <levin/plugins/environments/plain_environment.h>
#include <levin/plugins/environments/slurm_environment.h>
#include <levin/plugins/environments/torchelastic_environment.h>
#include <levin/plugins/environments/variables.h>
#include <levin/plugins/io/async_checkpoint_io.h>
#include <levin/plugins/io/checkpoint_io.h>
#include <levin/plugins/io/state_file.h>
#include <levin/plugins/io/torch_checkpoint_io.h>
#include <levin/plugins/io/weights_file.h>
#include <levin/plugins/precision/apex_precision.h>
#include <levin/plugins/precision/autocast.h>
#include <levin/plugins/precision/grad_scaler.h>
#include <levin/plugins/precision/master_weights_precision.h>
#include <levin/plugins/precision/mixed_precision.h>
#include <levin/plugins/precision/precision_plugin.h>
#include <levin/plugins/precision/true_precision.h>
#include <levin/plugins/training_type/data_parallel.h>
#include <levin/plugins/training_type/ddp.h>
#include <levin/plugins/training_type/ddp2.h>
#include <levin/plugins/training_type/single_device.h>
#include <levin/plugins/training_type/training_type_plugin.h>
#include <levin/trainer/accelerator_connector.h>
#include <levin/trainer/command_line.h>
#include <levin/trainer/device_env.h>
#include <levin/trainer/parallel_module.h>
#include <levin/trainer/plugin_choice.h>
#include <levin/trainer/registries.h>
#include <levin/trainer/run_main.h>
#include <levin/trainer/run_options.h>
#include <levin/trainer/trainer.h>
#include <levin/trainer/trainer_options.h>
#include <levin/trainer/tuner/batch_size_finder.h>
#include <levin/trainer/tuner/lr_finder.h>

#include "common.h"

#include <sstream>

namespace released {
namespace {

template <class... Classes>
constexpr bool kCanBeSubclassed = (!std::is_final_v<Classes> && ...);

static_assert(
    kCanBeSubclassed<
        levin::AsyncCheckpointIO, levin::BackboneFinetuning, levin::CPUAccelerator, levin::CPUDeviceManager,
        levin::CSVLogger, levin::CUDADeviceManager, levin::DataParallelPlugin, levin::DDP2Plugin,
        levin::DDPPlugin, levin::DeviceStatsMonitor, levin::EarlyStopping, levin::GPUAccelerator,
        levin::GradientAccumulationScheduler, levin::LambdaCallback, levin::LearningRateMonitor,
        levin::LocalEnvironment, levin::MasterWeightsPrecision, levin::MixedPrecision, levin::ModelCheckpoint,
        levin::ModelSummary, levin::MPIEnvironment, levin::PlainEnvironment, levin::PredictionWriter,
        levin::ProgressBar, levin::SingleDevicePlugin, levin::SLURMEnvironment, levin::TensorBoardLogger,
        levin::ThroughputMonitor, levin::Timer, levin::TorchCheckpointIO, levin::TorchElasticEnvironment,
        levin::TruePrecision, levin::WeightAveraging>);
static_assert(std::derived_from<levin::MisconfigurationException, std::invalid_argument>);
static_assert(std::derived_from<levin::CheckpointError, std::runtime_error>);
static_assert(std::derived_from<levin::DistributedError, std::runtime_error>);
static_assert(levin::to_string(Stage::predict) == "predict");

template <class Value>
std::string printed(const Value& value) {
  std::ostringstream text;
  text << value;
  return text.str();
}

TEST_CASE("0.1.0: Batch") {
  const Tensor ones = torch::ones({3, 2});
  Batch list = {ones, ones};
  list.set(1, Batch::value(7));
  CHECK((list.is_list() && list.size() == 2 && list.at(0).is_tensor() && list.values()[1].is_value()));
  CHECK((list.at(1).holds<int>() && list.at(1).as<int>() == 7 && Batch().is_none()));
  CHECK(list.with_values({ones, ones}).describe() == "[Float[3, 2], Float[3, 2]]");

  Batch dict = Batch::dict({{"x", ones}});
  dict.set("rest", Batch::list({ones}));
  CHECK((dict.is_dict() && dict.contains("rest") && dict.keys()[0] == "x" && dict.batch_size() == 3));
  const Batch twice = dict.to(torch::kCPU, true).map_tensors([](const Tensor& tensor) { return 2 * tensor; });
  double sum = 0;
  twice.for_each_tensor([&](const Tensor& tensor) { sum += tensor.sum().item<double>(); });
  CHECK(sum == 24);
  CHECK(twice["x"].equal(twice.at("x").tensor()));
  CHECK_THROWS_AS(twice["y"], levin::MisconfigurationException);
}

TEST_CASE("0.1.0: State and Metrics") {
  State state =
      State::dict({{"flag", true}, {"count", 3}, {"real", 0.5}, {"text", "a"}, {7, torch::ones({1})}});
  state.set("maybe", std::optional<int>());
  CHECK((state.is_dict() && state["flag"].as_bool() && state.at("count").as_int() == 3));
  CHECK((state["real"].is_number() && state["real"].as_double() == 0.5 && state["maybe"].is_none()));
  CHECK((state["text"].is_string() && state["text"].as_string() == "a" && state[7].is_tensor()));
  CHECK(state.map_tensors([](const Tensor& tensor) { return tensor + 1; })[7].as_tensor().item<double>() ==
        2);
  state.erase("flag");
  CHECK((!state.contains("flag") && state.find("flag") == nullptr && state.keys().size() == state.size()));
  State list = std::vector<int>{1};
  list.push_back(std::string("two"));
  CHECK((list.is_sequence() && list == State::list({1, std::string_view("two")})));
  CHECK(printed(list) == "[1, 'two']");
  CHECK(State::tuple({1, 2}).kind() == State::Kind::tuple);
  CHECK(State::opaque("Namespace", list).values()[0] == list);

  levin::Metrics metrics = {{"b", 2.0}};
  metrics.set("a", 1);
  metrics.update({{"b", 3.0}});
  CHECK((metrics.contains("a") && metrics["b"] == 3 && metrics.size() == 2 && !metrics.empty()));
  CHECK((metrics.names()[0] == metrics.begin()->first && metrics.begin() != metrics.end()));
  CHECK((metrics != levin::Metrics{{"a", 1.0}} && !printed(metrics).empty()));
}

TEST_CASE("0.1.0: the values of options") {
  CHECK(levin::Duration("00:00:01:30") == levin::Duration(std::chrono::seconds(90)));
  CHECK(printed(levin::Duration(90)) == "00:00:01:30");
  CHECK(levin::Duration(std::string("1.5")).seconds() == 1.5);
  CHECK(levin::Precision(16) == levin::Precision("16-mixed"));
  CHECK(printed(levin::Precision(std::string("bf16"))) == "bf16-mixed");
  CHECK(!levin::DeviceRequest().is_set());
  CHECK(std::get<int>(levin::DeviceRequest(2).value()) == 2);
  CHECK(levin::parse_gpu_ids({2, 0}, 4) == levin::parse_gpu_ids("2,0", 4));
  CHECK(levin::determine_root_gpu_device(levin::parse_gpu_ids(std::vector<int>{2, 0}, 4)) == 2);
  CHECK(levin::PluginChoices({"ddp", std::make_shared<levin::TorchCheckpointIO>()}).items().size() == 2);
}

TEST_CASE("0.1.0: messages and run_main") {
  std::vector<levin::MessageKind> kinds;
  const levin::MessageRedirect redirect(
      [&](levin::MessageKind kind, std::string_view) { kinds.push_back(kind); });
  CHECK(levin::run_main([] {
          levin::rank_zero_print("a");
          levin::rank_zero_info("b");
          levin::rank_zero_warn("c");
          levin::rank_zero_message(levin::MessageKind::status, "d");
        }) == 0);
  using enum levin::MessageKind;
  CHECK((kinds == std::vector{report, info, warning, status}));
  CHECK(!levin::shows_status_line());
}

TEST_CASE("0.1.0: weights and their files") {
  const Scratch scratch;
  Slope trained;
  trained.slope.detach().fill_(3);
  Slope fresh;
  levin::check_state_dict(fresh, levin::state_dict(trained));
  const levin::IncompatibleKeys keys =
      levin::load_state_dict(fresh, State::dict({{"other", torch::ones({1})}}), {.strict = false});
  CHECK((!keys.empty() && keys.missing_keys[0] == "slope" && keys.unexpected_keys[0] == "other" &&
         keys.misshapen_keys.empty()));
  levin::copy_weights(trained, fresh);
  CHECK(fresh.value() == 3);

  for (const char* name : {"weights.pt", "weights.safetensors", "weights.ckpt"}) {
    levin::save_weights(trained, scratch.path / name);
    Slope loaded;
    CHECK(levin::load_weights(loaded, scratch.path / name, {.prefix = "", .strict = true}).empty());
    CHECK(loaded.value() == 3);
  }
  levin::save_state(State::dict({{"a", 1}}), scratch.path / "state.pt");
  CHECK(levin::load_state(scratch.path / "state.pt")["a"] == 1);
  CHECK(levin::load_hyperparameters(scratch.path / "weights.ckpt").size() == 0);
  CHECK_THROWS_AS(levin::load_state(scratch.path / "absent"), levin::CheckpointError);
}

TEST_CASE("0.1.0: activation_checkpoint and autocast") {
  const Tensor x = torch::full({1}, 3.0).requires_grad_();
  const Tensor square = levin::activation_checkpoint([](const Tensor& input) { return input * input; }, x);
  const auto same = [](const std::vector<Tensor>& inputs) { return std::vector{inputs[0] + 0}; };
  levin::activation_checkpoint(same, std::vector{square})[0].backward();
  CHECK(x.grad().item<double>() == 6);

  const levin::AutocastGuard guard(torch::kCPU, torch::kBFloat16);
  CHECK(levin::AutocastGuard::current(torch::kCPU) == torch::kBFloat16);
}

}  // namespace
}  // namespace released
