// Overrides each virtual function that 0.1.0 has for plugins and accelerators.
#include "common.h"

namespace released {
namespace {

class OwnCollectives : public levin::Collectives {
 public:
  using Base = levin::Collectives;
  RELEASED_OVERRIDE(int, global_rank, () const, ())
  RELEASED_OVERRIDE(int, local_rank, () const, ())
  RELEASED_OVERRIDE(int, node_rank, () const, ())
  RELEASED_OVERRIDE(int, world_size, () const, ())
  RELEASED_OVERRIDE(void, barrier, (), ())
  RELEASED_OVERRIDE(Tensor, broadcast, (const Tensor& tensor, int source), (tensor, source))
  RELEASED_OVERRIDE(Tensor, all_reduce, (const Tensor& tensor, levin::ReduceOp op), (tensor, op))
  RELEASED_OVERRIDE(std::vector<Tensor>, all_gather, (const Tensor& tensor), (tensor))
  RELEASED_OVERRIDE(State, broadcast_state, (const State& state, int source), (state, source))
  RELEASED_OVERRIDE(std::vector<State>, all_gather_state, (const State& state), (state))

  Overrides overrides;
};

class OwnTrainingType : public levin::TrainingTypePlugin {
 public:
  using Base = levin::TrainingTypePlugin;
  std::string name() const override { return "own"; }
  levin::Collectives& collectives() override { return group; }
  RELEASED_OVERRIDE(void, connect, (const levin::Placement& placement), (placement))
  RELEASED_OVERRIDE(torch::Device, root_device, () const, ())
  RELEASED_OVERRIDE(void, setup, (levin::Module & module, Stage stage), (module, stage))
  RELEASED_OVERRIDE(void, parameters_changed, (levin::Module & module), (module))
  RELEASED_OVERRIDE(void, before_evaluation, (levin::Module & module), (module))
  RELEASED_OVERRIDE(void, teardown, (), ())
  RELEASED_OVERRIDE(void, on_exception, (const std::exception_ptr& error), (error))
  RELEASED_OVERRIDE(bool, scatters_batches, () const, ())
  RELEASED_OVERRIDE(Batch, run_step,
                    (levin::Module & module, levin::StepKind kind, const Batch& batch, int64_t batch_idx),
                    (module, kind, batch, batch_idx))
  RELEASED_OVERRIDE(void, reduce_gradients, (levin::Module & module), (module))

  int nodes() const { return placement().num_nodes; }

  OwnCollectives group;
  Overrides overrides;
};

/// Two ranks that would compute the same, so that one process can stand for both.
class Twins : public levin::SingleDevicePlugin {
 public:
  levin::Collectives& collectives() override { return group_; }
  // Half of the mean, so that the weights show whether it was applied.
  void reduce_gradients(levin::Module& module) override {
    levin::optim::scale_gradients(module.parameters(), 0.5);
  }

 private:
  struct Group : levin::Collectives {
    int world_size() const override { return 2; }
    void barrier() override {}
    Tensor broadcast(const Tensor& tensor, int /*source*/) override { return tensor.detach(); }
    State broadcast_state(const State& state, int /*source*/) override { return state; }
    Tensor all_reduce(const Tensor& tensor, levin::ReduceOp op) override {
      return op == levin::ReduceOp::sum ? tensor.detach() * 2 : tensor.detach().clone();
    }
    std::vector<Tensor> all_gather(const Tensor& tensor) override {
      return {tensor.detach(), tensor.detach()};
    }
    std::vector<State> all_gather_state(const State& state) override { return {state, state}; }
  };
  Group group_;
};

template <class Stock>
class OwnDDP : public Stock {
 public:
  using Base = Stock;
  using Stock::Stock;
  std::string name() const override { return Stock::name(); }
  RELEASED_OVERRIDE(void, connect, (const levin::Placement& placement), (placement))
  RELEASED_OVERRIDE(levin::Collectives&, collectives, (), ())
  RELEASED_OVERRIDE(torch::Device, root_device, () const, ())
  RELEASED_OVERRIDE(void, setup, (levin::Module & module, Stage stage), (module, stage))
  RELEASED_OVERRIDE(void, parameters_changed, (levin::Module & module), (module))
  RELEASED_OVERRIDE(void, before_evaluation, (levin::Module & module), (module))
  RELEASED_OVERRIDE(void, teardown, (), ())
  RELEASED_OVERRIDE(void, on_exception, (const std::exception_ptr& error), (error))
  RELEASED_OVERRIDE(bool, scatters_batches, () const, ())
  RELEASED_OVERRIDE(Batch, run_step,
                    (levin::Module & module, levin::StepKind kind, const Batch& batch, int64_t batch_idx),
                    (module, kind, batch, batch_idx))

  Overrides overrides;

 protected:
  RELEASED_OVERRIDE(int, processes_per_node, (const std::vector<torch::Device>& devices) const, (devices))
};

class OwnPrecision : public levin::PrecisionPlugin {
 public:
  using Base = levin::PrecisionPlugin;
  RELEASED_OVERRIDE(std::string, name, () const, ())
  RELEASED_OVERRIDE(bool, is_mixed, () const, ())
  RELEASED_OVERRIDE(std::optional<torch::Dtype>, autocast_dtype, () const, ())
  RELEASED_OVERRIDE(void, convert_module, (torch::nn::Module & module), (module))
  RELEASED_OVERRIDE(Batch, convert_input, (const Batch& batch) const, (batch))
  RELEASED_OVERRIDE(void, setup,
                    (torch::nn::Module & module, const std::vector<std::shared_ptr<Optimizer>>& optimizers,
                     torch::Device device),
                    (module, optimizers, device))
  RELEASED_OVERRIDE(void, teardown, (), ())
  RELEASED_OVERRIDE(Tensor, model_parameter, (const Tensor& optimized) const, (optimized))
  RELEASED_OVERRIDE(bool, scales_loss, () const, ())
  RELEASED_OVERRIDE(Tensor, scale_loss, (const Tensor& loss), (loss))
  RELEASED_OVERRIDE(void, zero_grad, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, unscale, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, step, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(bool, step_was_skipped, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, update, (), ())
  RELEASED_OVERRIDE(State, state_dict, () const, ())
  RELEASED_OVERRIDE(void, load_state_dict, (const State& state), (state))

  Overrides overrides;
};

class OwnLauncher : public levin::ClusterEnvironment {
 public:
  using Base = levin::ClusterEnvironment;
  std::string name() const override { return "own"; }
  bool creates_processes_externally() const override { return false; }
  std::string main_address() const override { return "127.0.0.1"; }
  int main_port() const override { return 0; }
  std::optional<int> node_rank() const override { return 0; }
  RELEASED_OVERRIDE(std::optional<int>, world_size, () const, ())
  RELEASED_OVERRIDE(std::optional<int>, global_rank, () const, ())
  RELEASED_OVERRIDE(std::optional<int>, local_world_size, () const, ())
  RELEASED_OVERRIDE(std::optional<int>, local_rank, () const, ())
  RELEASED_OVERRIDE(void, validate_settings, (int processes_per_node, int num_nodes) const,
                    (processes_per_node, num_nodes))
  RELEASED_OVERRIDE(bool, provides_store, () const, ())
  RELEASED_OVERRIDE(std::string, job_id, () const, ())
  RELEASED_OVERRIDE(void, requeue, (), ())

  Overrides overrides;
};

class OwnFiles : public levin::CheckpointIO {
 public:
  using Base = levin::CheckpointIO;
  void save_checkpoint(const State& checkpoint, const std::filesystem::path& path) override {
    files_.save_checkpoint(checkpoint, path);
  }
  State load_checkpoint(const std::filesystem::path& path) override { return files_.load_checkpoint(path); }
  void remove_checkpoint(const std::filesystem::path& path) override { files_.remove_checkpoint(path); }
  RELEASED_OVERRIDE(void, save_checkpoints,
                    (const State& checkpoint, const std::vector<std::filesystem::path>& paths),
                    (checkpoint, paths))
  RELEASED_OVERRIDE(void, wait, (), ())

  Overrides overrides;

 private:
  levin::TorchCheckpointIO files_;
};

class OwnManager : public levin::CPUDeviceManager {
 public:
  using Base = levin::CPUDeviceManager;
  torch::DeviceType device_type() const override { return torch::kCPU; }
  RELEASED_OVERRIDE(int, device_count, () const, ())
  RELEASED_OVERRIDE(std::string, unavailable_reason, () const, ())
  RELEASED_OVERRIDE(torch::Device, device, (int index) const, (index))
  RELEASED_OVERRIDE(std::string, visible_devices_variable, () const, ())
  RELEASED_OVERRIDE(std::vector<torch::Device>, get_devices,
                    (const std::vector<levin::DeviceId>& assigned_ids) const, (assigned_ids))
  RELEASED_OVERRIDE(void, set_device, (torch::Device device), (device))
  RELEASED_OVERRIDE(bool, supports_stream, () const, ())
  RELEASED_OVERRIDE(c10::Stream, create_stream, (torch::Device device), (device))
  RELEASED_OVERRIDE(c10::Stream, get_current_stream, (torch::Device device) const, (device))
  RELEASED_OVERRIDE(bool, is_usable, (torch::Device device), (device))
  RELEASED_OVERRIDE(std::optional<int64_t>, free_memory, (torch::Device device), (device))
  RELEASED_OVERRIDE(void, empty_cache, (torch::Device device), (device))
  RELEASED_OVERRIDE(levin::Metrics, memory_stats, (torch::Device device) const, (device))

  Overrides overrides;
};

class OwnTransfer : public levin::BatchTransfer {
 public:
  using Base = levin::BatchTransfer;
  OwnTransfer(torch::Device root, const Overrides& notes) : BatchTransfer(root), overrides(notes) {}
  bool prefetches() const override { return device().is_cpu(); }
  RELEASED_OVERRIDE(void, prefetch, (const Batch& next), (next))
  RELEASED_OVERRIDE(Batch, to_device, (const Batch& batch), (batch))

  const Overrides& overrides;
};

class OwnAccelerator : public levin::Accelerator {
 public:
  using Base = levin::Accelerator;
  std::string name() const override { return "own"; }
  bool is_gpu() const override { return false; }
  levin::DeviceManager& device_manager() const override { return manager; }
  std::unique_ptr<levin::BatchTransfer> make_batch_transfer(torch::Device root) override {
    return std::make_unique<OwnTransfer>(root, overrides);
  }
  RELEASED_OVERRIDE(void, setup, (torch::Device root, int local_rank), (root, local_rank))
  RELEASED_OVERRIDE(void, on_train_start, (torch::Device root), (root))
  RELEASED_OVERRIDE(void, teardown, (torch::Device root), (root))
  RELEASED_OVERRIDE(levin::Metrics, device_stats, (torch::Device root) const, (root))

  mutable OwnManager manager;
  Overrides overrides;
};

void check_called(const Overrides& overrides, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    CAPTURE(name);
    CHECK(overrides.was_called(name));
  }
}

TEST_CASE("0.1.0: plugins and an accelerator of one's own train") {
  const Scratch scratch;
  const auto training_type = std::make_shared<OwnTrainingType>();
  const auto precision = std::make_shared<OwnPrecision>();
  const auto files = std::make_shared<OwnFiles>();
  const auto accelerator = std::make_shared<OwnAccelerator>();
  levin::accelerator_registry().add("own", [&] { return std::shared_ptr<levin::Accelerator>(accelerator); });
  Slope module;
  levin::Trainer trainer({.accelerator = "own",
                          .default_root_dir = scratch.path,
                          .max_epochs = 2,
                          .plugins = {training_type, precision, files, std::make_shared<OwnLauncher>()}});
  trainer.fit(module, two_batches(), two_batches());
  levin::accelerator_registry().remove("own");

  CHECK(module.value() == slope_after(4));
  CHECK(training_type->nodes() == 1);
  check_called(training_type->overrides,
               {"connect", "root_device", "setup", "before_evaluation", "run_step", "teardown"});
  check_called(precision->overrides, {"convert_module", "convert_input", "setup", "scale_loss", "zero_grad",
                                      "unscale", "step", "update", "state_dict", "teardown"});
  check_called(files->overrides, {"save_checkpoints", "wait"});
  check_called(accelerator->overrides, {"setup", "on_train_start", "teardown"});
}

TEST_CASE("0.1.0: a training type of one's own reduces gradients") {
  const Scratch scratch;
  Slope module;
  levin::Trainer({.accelerator = "cpu",
                  .barebones = true,
                  .max_epochs = 1,
                  .plugins = std::make_shared<Twins>(),
                  .use_distributed_sampler = false})
      .fit(module, two_batches());
  CHECK(module.value() == Approx(2 * (1 - std::pow(11.0 / 14, 2))));
}

TEST_CASE("0.1.0: subclasses of ddp and ddp2 train in a group of one") {
  const Scratch scratch;
  const levin::DDPOptions options = {.broadcast_buffers = false,
                                     .bucket_cap_mb = 1,
                                     .find_unused_parameters = true,
                                     .gradient_compression = std::nullopt,
                                     .overlap_with_backward = false,
                                     .process_group_backend = "gloo",
                                     .timeout = 60};
  const auto ddp = std::make_shared<OwnDDP<levin::DDPPlugin>>(options);
  Slope module;
  levin::Trainer({.accelerator = "cpu", .barebones = true, .max_epochs = 1, .plugins = ddp})
      .fit(module, two_batches());
  CHECK(module.value() == slope_after(2));
  check_called(ddp->overrides, {"connect", "processes_per_node", "setup", "run_step", "teardown"});
  CHECK(ddp->options().bucket_cap_mb == 1);
  CHECK(OwnDDP<levin::DDP2Plugin>(options).name() == "ddp2");
  CHECK(levin::DataParallelPlugin().scatters_batches());
}

TEST_CASE("0.1.0: the registered names, and the connector's plan") {
  const Scratch scratch;
  for (const char* name : {"single_device", "dp", "ddp", "ddp2"})
    CHECK(levin::training_type_registry().create(name)->name() == name);
  for (const char* name : {"32-true", "64-true", "16-mixed", "bf16-mixed", "16-true", "bf16-true"})
    CHECK(levin::precision_registry().create(name)->name() == name);
  for (const char* name : {"local", "mpi", "plain", "slurm", "torchelastic"})
    CHECK(levin::cluster_environment_registry().create(name)->name() == name);
  for (const char* name : {"torch_io", "async_io"}) CHECK(levin::checkpoint_io_registry().contains(name));
  for (const char* name : {"cpu", "cuda"})
    CHECK((levin::accelerator_registry().contains(name) && levin::device_manager_registry().contains(name)));
  CHECK(levin::Registry<levin::Logger>("logger", {{"csv", [] { return levin::csv_logger(); }}}).names()[0] ==
        "csv");

  const levin::AcceleratorConnector connector({.accelerator = "cpu", .devices = 2, .precision = "bf16"});
  const levin::Plan& plan = connector.plan();
  CHECK((plan.training_type->name() == "ddp" && plan.precision->is_mixed() && plan.checkpoint_io != nullptr));
  CHECK((plan.shards_data && !plan.is_slurm_managing_tasks && !connector.describe().empty()));
  const levin::Placement placement = {.accelerator = plan.placement.accelerator,
                                      .cluster_environment = plan.placement.cluster_environment,
                                      .devices = plan.placement.devices,
                                      .num_nodes = 1,
                                      .sync_batchnorm = false};
  CHECK((placement.accelerator->name() == "cpu" && placement.devices.size() == 2));
}

TEST_CASE("0.1.0: launchers") {
  const levin::EnvironmentVariables plain = {
      {"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", "1234"}, {"RANK", "1"}, {"WORLD_SIZE", "2"}};
  CHECK(levin::detect_cluster_environment(plain)->global_rank() == 1);
  CHECK((levin::PlainEnvironment::detect(plain) && levin::PlainEnvironment(plain).main_port() == 1234));
  CHECK((!levin::TorchElasticEnvironment::detect(plain) &&
         levin::TorchElasticEnvironment(plain).world_size() == 2));
  CHECK(
      (!levin::MPIEnvironment::detect(plain) && levin::MPIEnvironment(plain).creates_processes_externally()));
  CHECK((!levin::SLURMEnvironment::detect(plain) &&
         levin::SLURMEnvironment({.auto_requeue = false}, plain).name() == "slurm"));
  CHECK(levin::SLURMEnvironment::resolve_root_node_address("gpu[07-09]") == "gpu07");
  CHECK(!levin::LocalEnvironment(levin::process_variables()).creates_processes_externally());
}

TEST_CASE("0.1.0: device managers") {
  const Scratch scratch;
  const auto manager = std::make_shared<OwnManager>();
  CHECK((manager->is_available() && manager->is_usable(torch::kCPU)));
  const c10::Stream stream = manager->get_current_stream(torch::kCPU);
  CHECK(manager->get_stream_context(stream).current_stream() == stream);
  CHECK(levin::pick_multiple_gpus(1, *manager) == std::vector{0});
  CHECK_THROWS(levin::pick_multiple_gpus(1000));
  CHECK(levin::GPUAccelerator(manager).is_gpu());
  CHECK(levin::CPUAccelerator().device_manager().device_count() == 1);
  CHECK(levin::CUDADeviceManager().visible_devices_variable() == "CUDA_VISIBLE_DEVICES");
}

TEST_CASE("0.1.0: precisions and the loss scale") {
  const levin::GradScalerOptions options = {
      .backoff_factor = 0.25, .growth_factor = 4, .growth_interval = 1, .init_scale = 8};
  CHECK(levin::MixedPrecision(torch::kFloat16, options).scaler()->get_scale() == 8);
  CHECK(levin::apex_precision("O2", options)->name() == levin::MasterWeightsPrecision(options).name());
  CHECK(levin::TruePrecision(torch::kFloat64).name() == "64-true");

  Slope module;
  const auto optimizer = levin::optim::sgd(module.parameters(), {.lr = 1});
  levin::GradScaler scaler(options);
  scaler.to(torch::kCPU);
  scaler.zero_grad(*optimizer);
  scaler.scale(module.slope.sum()).backward();
  scaler.unscale(*optimizer);
  scaler.step(*optimizer);
  CHECK((!scaler.step_was_skipped(*optimizer) && module.value() == -1));
  scaler.update();
  levin::GradScaler loaded;
  loaded.load_state_dict(scaler.state_dict());
  CHECK(loaded.get_scale() == 32);
}

TEST_CASE("0.1.0: DeviceEnv") {
  const Scratch scratch;
  levin::DeviceEnv env({.accelerator = "cpu",
                        .plugins = std::make_shared<levin::AsyncCheckpointIO>(std::make_shared<OwnFiles>())},
                       {.device_index = std::nullopt, .local_rank = 0, .world_size = 1});
  CHECK((env.type() == "cpu" && env.device().is_cpu() && env.primary() && !env.distributed()));
  CHECK((env.local_rank() == 0 && env.global_rank() == 0 && env.world_size() == 1));
  Slope module;
  torch::nn::Linear target(1, 1);
  env.to_device(target);
  env.wrap_distributed(module);
  const auto optimizer = module.configure_optimizers().configs()[0].optimizer;
  levin::DataLoader data = two_batches();
  env.shard(data, levin::Shard::By::samples);
  for (const Batch& batch : data) {
    env.zero_grad(*optimizer);
    Tensor loss;
    {
      const auto guard = env.autocast();
      loss = module.error(env.to_device(batch));
    }
    env.backward(loss, {.sync = true});
    env.clip_gradients(*optimizer, 100, levin::ClipAlgorithm::norm);
    env.step(*optimizer);
    CHECK(!env.step_was_skipped(*optimizer));
  }
  CHECK(module.value() == slope_after(2));

  const Tensor one = env.to_device(Tensor(torch::ones({1, 1})));
  env.barrier();
  CHECK((env.broadcast(one, 0).equal(env.all_reduce(one, levin::ReduceOp::min)) &&
         env.all_gather(one).size() == 1));
  env.load_state_dict(env.state_dict());
  env.save(levin::state_dict(module), scratch.path / "env.pt");
  CHECK(env.load(scratch.path / "env.pt") == levin::state_dict(module));

  const levin::ParallelModule<Slope> parallel = env.wrap_parallel(module);
  CHECK(parallel.forward(one).item<double>() == slope_after(2));
  CHECK(parallel(one, [](Slope& own, const Batch& share) {
          return Batch(own.forward(share.tensor()));
        }).is_tensor());
}

}  // namespace
}  // namespace released
