#include <levin/accelerators/accelerator.h>
#include <levin/accelerators/registry.h>
#include <levin/data/collate.h>
#include <levin/data/sampler.h>
#include <levin/data/subset.h>
#include <levin/data/tensor_dataset.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/optimizers.h>
#include <levin/optim/schedulers.h>
#include <levin/plugins/precision/mixed_precision.h>
#include <levin/trainer/trainer.h>

#include "support/device_suite/classifier.h"
#include "support/device_suite/suite.h"
#include "support/temp_dir.h"

#include <ATen/DeviceAccelerator.h>

#include <numeric>

namespace levin::testing {
namespace {

using device_checks::expect;
using device_checks::expect_close;

std::vector<int> first_ids(int count) {
  std::vector<int> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

/// Everything that a fit and a prediction leave.
struct RunResults {
  torch::Tensor weights;
  Metrics logged;
  torch::Tensor predictions;
};

RunResults fit_and_predict(const TrainerOptions& options, const ClassifierOptions& model_options) {
  Classifier model(model_options);
  const torch::Tensor untrained = model.flat_weights();
  Trainer trainer(options);
  const Metrics logged = trainer.fit(model, pictures(), pictures()).metrics;
  expect(!model.flat_weights().allclose(untrained), "training changes the weights");
  std::vector<torch::Tensor> predictions;
  for (const Batch& batch : trainer.predict(model, pictures())) predictions.push_back(batch.tensor());
  return {model.flat_weights(), logged, torch::cat(predictions)};
}

void expect_same_results(const RunResults& got, const RunResults& wanted, double tolerance) {
  expect_close(got.weights, wanted.weights, tolerance, "the weights");
  // These are sums of many weights.
  expect_close(got.predictions, wanted.predictions, 10 * tolerance, "the predictions");
  expect(got.logged.names() == wanted.logged.names(), "the same names are logged");
  for (const auto& [name, value] : wanted.logged) {
    expect_close(torch::tensor(got.logged[name]), torch::tensor(value), tolerance, "the values of " + name);
  }
}

void leaves_device_zero_alone(TestedGpus& gpus) {
  const TempDir folder;
  Classifier model({.adam = true, .batch_norm = true, .dropout = 0.1});
  const DataLoader data = pictures({.batch_size = 11, .num_workers = 2, .pin_memory = true});
  {
    Trainer trainer(
        on_devices(gpus.name(), {1}, {.default_root_dir = folder.path(), .max_epochs = 1, .precision = 16}));
    trainer.fit(model, data, data);
    trainer.fit(model, data, data, {.ckpt_path = "last", .max_epochs = 2});
    trainer.validate(model, data);
    trainer.predict(model, data);
  }
  expect(gpus.was_touched(1), "device 1 was used");
  expect(!gpus.was_touched(0), "device 0 was never touched");
}

void equals_the_cpu(TestedGpus& gpus) {
  for (const ClassifierOptions& model :
       {ClassifierOptions{.batch_norm = true}, ClassifierOptions{.adam = true}}) {
    const TrainerOptions options{.channels_last = model.adam, .gradient_clip_val = 1, .max_epochs = 2};
    expect_same_results(fit_and_predict(on_devices(gpus.name(), {0}, options), model),
                        fit_and_predict(on_devices("cpu", {}, options), model), gpus.tolerance());
  }
}

void dp_equals_one_device(TestedGpus& gpus, int count) {
  for (const TrainerOptions& options :
       {TrainerOptions{.max_epochs = 2}, TrainerOptions{.accumulate_grad_batches = 2,
                                                        .channels_last = true,
                                                        .gradient_clip_val = 0.5,
                                                        .max_epochs = 2}}) {
    std::vector<int> ids = first_ids(count);
    if (options.channels_last) std::ranges::reverse(ids);
    expect_same_results(fit_and_predict(on_devices(gpus.name(), ids, options), {}),
                        fit_and_predict(on_devices(gpus.name(), {0}, options), {}), gpus.tolerance());
  }
}

void returns_to_the_cpu(TestedGpus& gpus) {
  Classifier model({.adam = true});
  Trainer trainer(on_devices(gpus.name(), {0}, {.max_epochs = 1}));
  trainer.fit(model, pictures());
  for (const torch::Tensor& parameter : model.parameters())
    expect(parameter.is_cpu(), "weights end on the CPU");
  const State state = optim::state_dict(*model.optimizer);
  expect(state["state"].size() == model.parameters().size(), "each weight has optimizer state");
  for (const State& entry : state["state"].values()) {
    for (const State& value : entry.values())
      expect(value.as_tensor().is_cpu(), "optimizer state ends on the CPU");
  }
  trainer.fit(model, pictures(), {.max_epochs = 2});

  Classifier unbroken({.adam = true});
  Trainer(on_devices(gpus.name(), {0}, {.keep_on_device = true, .max_epochs = 2})).fit(unbroken, pictures());
  expect(unbroken.parameters().front().device() == gpus.manager().device(0),
         "keep_on_device keeps weights there");
  expect_close(model.flat_weights(), unbroken.flat_weights(), gpus.tolerance(),
               "the weights of two fits and of one");
}

void resumes_exactly(TestedGpus& gpus, int count) {
  const TempDir folder;
  const auto fit = [&](int64_t steps, const std::filesystem::path& from) {
    Classifier model({.adam = true, .dropout = 0.3});
    Trainer trainer(on_devices(gpus.name(), first_ids(count), {.deterministic = true, .max_steps = steps}));
    trainer.fit(model, pictures({.batch_size = 11, .shuffle = true}), pictures(), {.ckpt_path = from});
    trainer.save_checkpoint(model, folder / "saved.ckpt");
    return model.flat_weights();
  };
  const torch::Tensor unbroken = fit(8, {});
  fit(3, {});
  expect_close(fit(8, folder / "saved.ckpt"), unbroken, 0, "the weights of a resumed and an unbroken run");
}

void picks_the_idle_device(TestedGpus& gpus) {
  DeviceManager& manager = gpus.manager();
  const int idle = manager.device_count() - 1;
  const auto free_on = [&](int index) { return manager.free_memory(manager.device(index)).value(); };
  std::vector<torch::Tensor> ballast;
  ballast.reserve(idle);
  for (int index = 0; index < idle; ++index) {
    manager.empty_cache(manager.device(index));
    const int64_t bytes = std::max<int64_t>(0, free_on(index) - free_on(idle) / 2);
    ballast.push_back(torch::empty({bytes}, torch::dtype(torch::kByte).device(manager.device(index))));
  }
  const Trainer trainer(on_devices(gpus.name(), {}, {.auto_select_gpus = true, .gpus = 1}));
  expect(trainer.device() == manager.device(idle),
         c10::str("device ", idle, " is picked, not ", trainer.device()));
  ballast.clear();
  manager.empty_cache(trainer.device());
}

/// Forbids host syncs from the second optimizer step, when everything is set up, until the last batch.
struct SyncWatch : Callback {
  explicit SyncWatch(TestedGpus& tested) : gpus(tested) {}
  void on_train_batch_start(Context& context, const Batch& /*batch*/, int64_t /*batch_idx*/) override {
    const bool forbidden = context.global_step() > 0 && !context.is_last_batch();
    batches_watched += forbidden ? 1 : 0;
    gpus.forbid_host_syncs(forbidden);
  }

  TestedGpus& gpus;
  int batches_watched = 0;
};

void makes_no_host_sync(TestedGpus& gpus, int count) {
  bool noticed = false;
  try {
    gpus.forbid_host_syncs(true);
    static_cast<void>(torch::ones({}, gpus.manager().device(0)).item<float>());
    gpus.forbid_host_syncs(false);
  } catch (const std::exception&) {
    noticed = true;
  }
  gpus.forbid_host_syncs(false);
  expect(noticed, "reading a tensor counts as a host sync");

  for (const char* precision : {"32", "64", "bf16-mixed", "16-mixed", "bf16-true"}) {
    for (const bool adam : {false, true}) {
      const TempDir folder;
      Classifier model({.adam = adam, .batch_norm = true, .dropout = 0.1});
      const auto watch = std::make_shared<SyncWatch>(gpus);
      Trainer trainer(on_devices(gpus.name(), first_ids(count),
                                 {.accumulate_grad_batches = 2,
                                  .callbacks = {watch},
                                  .default_root_dir = folder.path(),
                                  .gradient_clip_val = 1,
                                  .max_epochs = 1,
                                  .precision = precision}));
      trainer.fit(model, pictures({.batch_size = 6}));
      expect(watch->batches_watched == 5, "five batches were watched");
    }
  }
}

void device_data_makes_no_host_sync(TestedGpus& gpus) {
  const Batch all = *pictures({.batch_size = 46}).begin();
  const auto weights_from = [&](torch::Device home, bool subset, const DataLoaderOptions& options) {
    const auto rows = std::make_shared<TensorDataset>(std::vector{all[0].to(home), all[1].to(home)});
    const DataLoader data = subset ? DataLoader(random_split(rows, {44, 2}, {.seed = 1}).front(), options)
                                   : DataLoader(rows, options);
    Classifier model;
    const auto watch = std::make_shared<SyncWatch>(gpus);
    Trainer(on_devices(gpus.name(), {0}, {.callbacks = {watch}, .max_epochs = 1})).fit(model, data);
    expect(watch->batches_watched == 6, "six batches were watched");
    return model.flat_weights();
  };
  const auto check = [&](bool subset, const DataLoaderOptions& options) {
    expect_close(weights_from(gpus.manager().device(0), subset, options),
                 weights_from(torch::kCPU, subset, options), gpus.tolerance(),
                 "the weights from data on the device and on the host");
  };
  check(false, {.batch_size = 6});
  check(true, {.batch_size = 6, .num_workers = 2, .pin_memory = true, .shuffle = true});
  check(false,
        {.batch_size = 6, .sampler = weighted_random_sampler(torch::ones({46}, gpus.manager().device(0)))});
  check(true, {.batch_size = 6, .collate_fn = default_collate});
}

void float16_schedule_makes_no_host_sync(TestedGpus& gpus) {
  struct Scheduled : Classifier {
    Optimizers configure_optimizers() override {
      optimizer = optim::sgd(parameters(), {.lr = 0.0625});
      return OptimizerConfig{.interval = Interval::step,
                             .optimizer = optimizer,
                             .scheduler = optim::exponential_lr(optimizer, {.gamma = 0.5})};
    }
    torch::Tensor training_step(const Batch& batch, int64_t batch_idx) override {
      return Classifier::training_step(batch, batch_idx) * (batch_idx == 2 || batch_idx == 5 ? 1e30 : 1.0);
    }
  } model;
  gpus.event_waits_allowed = 1;
  const auto watch = std::make_shared<SyncWatch>(gpus);
  const auto precision =
      std::make_shared<MixedPrecision>(torch::kFloat16, GradScalerOptions{.init_scale = 16});
  Trainer(on_devices(gpus.name(), {0}, {.callbacks = {watch}, .max_epochs = 1, .plugins = precision}))
      .fit(model, pictures({.batch_size = 6}));
  expect(watch->batches_watched == 6, "six batches were watched");
  expect(model.optimizer->param_groups().front().options().get_lr() == 0.0625 / 64,
         "six of eight steps advanced the schedule, and the two that overflowed did not");
}

void has_streams(TestedGpus& gpus) {
  DeviceManager& manager = gpus.manager();
  const torch::Device device = manager.device(manager.device_count() - 1);
  expect(manager.is_available() && manager.supports_stream(), "there are devices with streams");
  manager.set_device(device);
  expect(at::accelerator::getDeviceIndex() == device.index(), "set_device makes a device current");
  const c10::Stream before = manager.get_current_stream(device);
  const c10::Stream side = manager.create_stream(device);
  expect(side != before && side.device() == device, "create_stream makes another stream on the device");
  {
    const c10::StreamGuard guard = manager.get_stream_context(side);
    expect(manager.get_current_stream(device) == side, "the guard makes its stream current");
  }
  expect(manager.get_current_stream(device) == before, "the guard puts the stream back");
  const torch::Tensor held = torch::empty({1 << 20}, torch::dtype(torch::kByte).device(device));
  expect(manager.memory_stats(device)["allocated_bytes"] >= 1 << 20, "the statistics count an allocation");
}

// The device is kept busy, so that on real hardware a missing wait or record_stream mixes batches up.
void carries_batches_intact(TestedGpus& gpus) {
  const torch::Device device = gpus.manager().device(0);
  const auto transfer = accelerator_registry().create(gpus.name())->make_batch_transfer(device);
  const auto numbered = [](int number) {
    const torch::Tensor values = torch::full({1 << 17}, number, torch::kLong);
    return Batch::dict({{"name", Batch::value(number)}, {"deep", Batch::list({Batch{values}})}});
  };
  const torch::Tensor work = torch::zeros({256, 256}, device);
  std::vector<torch::Tensor> wrong;
  wrong.reserve(20);
  Batch next = numbered(0);
  for (int number = 0; number < 20; ++number) {
    const Batch batch = transfer->to_device(next);
    next = numbered(number + 1);
    transfer->prefetch(next);
    const torch::Tensor values = batch.at("deep").at(0)[0];
    expect(values.device() == device && batch.at("name").as<int>() == number, "nested batches arrive whole");
    for (int i = 0; i < 8; ++i) work.mm(work);
    wrong.push_back(values.ne(number).sum());
  }
  expect(torch::stack(wrong).sum().item<int64_t>() == 0, "each batch holds its own values");
}

}  // namespace

std::vector<DeviceCase> device_cases() {
  const auto on = [](std::string name, int count, void (*run)(TestedGpus&, int)) {
    return DeviceCase{std::move(name), count, [=](TestedGpus& gpus) { run(gpus, count); }};
  };
  std::vector<DeviceCase> cases = {
      {"a run on device 1 never touches device 0", 2, leaves_device_zero_alone},
      {"the manager selects devices and streams", 1, has_streams},
      {"prefetched batches arrive intact", 1, carries_batches_intact},
      {"one device equals the CPU", 1, equals_the_cpu},
      {"a run ends on the CPU, and a second fit continues it", 1, returns_to_the_cpu},
      on("a resumed run equals an unbroken one", 1, resumes_exactly),
      on("a step makes no host sync between log flushes", 1, makes_no_host_sync),
      {"data on the device causes no host sync", 1, device_data_makes_no_host_sync},
      {"float16 with a per-step schedule waits only for its flag", 1, float16_schedule_makes_no_host_sync},
      {"the idle device is picked", 2, picks_the_idle_device},
      on("dp on 2 devices equals one device", 2, dp_equals_one_device),
      on("dp on 3 devices equals one device", 3, dp_equals_one_device),
      on("dp on 4 devices equals one device", 4, dp_equals_one_device),
      on("a resumed run of dp equals an unbroken one", 2, resumes_exactly),
      on("a step of dp makes no host sync between log flushes", 2, makes_no_host_sync)};
  std::ranges::copy(recurrent_layer_cases(), std::back_inserter(cases));
  std::ranges::copy(device_assert_cases(), std::back_inserter(cases));
  return cases;
}

}  // namespace levin::testing
