#include <levin/core/weights.h>
#include <levin/optim/optimizers.h>
#include <levin/trainer/device_env.h>

#include "support/checks.h"
#include "support/environment.h"
#include "support/recording_logger.h"
#include "support/simulated_gpu.h"
#include "support/temp_dir.h"

#include <torch/torch.h>

namespace levin::testing {
namespace {

TEST_CASE("DeviceEnv with one device is rank 0 of 1, and trains as a bare loop does") {
  DeviceEnv env({.accelerator = "cpu"});
  CHECK((env.type() == "cpu" && env.device().is_cpu() && env.global_rank() == 0 && env.local_rank() == 0));
  CHECK((env.world_size() == 1 && env.primary() && !env.distributed()));
  torch::nn::Linear line(1, 1);
  env.wrap_distributed(line);
  const float before = line->bias.item<float>();
  const auto optimizer = optim::sgd(line->parameters(), {.lr = 0.5});
  env.backward(line(env.to_device(torch::zeros({4, 1}))).sum());
  CHECK_MISCONFIGURED(env.clip_gradients(*optimizer, 0), Has("limit=0"));
  env.step(*optimizer);
  CHECK(line->bias.item<float>() == Approx(before - 2));
  env.zero_grad(*optimizer);
  CHECK_FALSE(line->bias.grad().defined());
}

TEST_CASE("DeviceEnv places modules and batches on the device, in the precision's type") {
  const SimulatedGpus gpus;
  const DeviceEnv env({.accelerator = "sim", .precision = 64}, {.device_index = 2});
  CHECK(env.device() == SimulatedGpus::device(2));
  torch::nn::Linear held(1, 1);
  const auto shared = std::make_shared<torch::nn::LinearImpl>(1, 1);
  env.to_device(held, shared);
  const Batch batch = env.to_device({torch::ones({1}), torch::arange(2)});
  for (const torch::Tensor& tensor : {held->weight, shared->weight, batch[0]}) {
    CHECK((tensor.device() == env.device() && tensor.scalar_type() == torch::kDouble));
  }
  CHECK(batch[1].scalar_type() == torch::kLong);
  CHECK(gpus.activity().touched == std::set{2});
}

TEST_CASE("DeviceEnv scales float16 losses, and changes the scale only after all optimizers have stepped") {
  DeviceEnv env({.accelerator = "cpu", .precision = 16});
  const torch::Tensor first = torch::zeros({}, torch::requires_grad());
  const torch::Tensor second = torch::zeros({}, torch::requires_grad());
  const auto overflowing = optim::sgd({first}, {.lr = 1});
  const auto sound = optim::sgd({second}, {.lr = 1});
  CHECK_MISCONFIGURED(env.step(*sound), Has("DeviceEnv::backward"));
  {
    const auto guard = env.autocast();
    CHECK(torch::ones({1, 1}).mm(torch::ones({1, 1})).scalar_type() == torch::kHalf);
  }
  env.backward(first * 1e38 + second * 3);
  env.step(*overflowing);
  env.step(*sound);
  CHECK((env.step_was_skipped(*overflowing) && !env.step_was_skipped(*sound)));
  CHECK((first.item<float>() == 0 && second.item<float>() == -3));

  DeviceEnv later({.accelerator = "cpu", .precision = 16});
  later.load_state_dict(env.state_dict());
  CHECK(later.state_dict()["scale"].as_double() == 32768);
}

TEST_CASE("wrap_parallel splits batches over dp's devices") {
  struct Custom : torch::nn::Module {
    torch::Tensor factor = register_parameter("factor", torch::rand({}));
  } custom;
  const SimulatedGpus gpus;
  DeviceEnv env({.accelerator = "sim", .devices = {1, 3}, .precision = 64, .strategy = "dp"});
  torch::nn::Sequential net(torch::nn::Linear(2, 3), torch::nn::Tanh());
  net->to(torch::kDouble);
  const torch::Tensor input = torch::randn({5, 2}, torch::kDouble);
  const torch::Tensor expected = net->forward(input);
  const torch::Tensor gradient = torch::autograd::grad({expected.sum()}, {net->parameters()[0]})[0];

  CHECK_MISCONFIGURED(env.wrap_distributed(net), Has("wrap_parallel"));
  const auto [parallel_net, parallel_custom] = env.wrap_parallel(net, custom);
  const torch::Tensor output = parallel_net.forward(input);
  env.backward(output.sum());
  CHECK(output.cpu().allclose(expected));
  CHECK(net->parameters()[0].grad().cpu().allclose(gradient));
  const Batch scaled = parallel_custom(
      input, [](Custom& replica, const Batch& share) { return Batch(share.tensor() * replica.factor); });
  CHECK(scaled.tensor().cpu().allclose(input * custom.factor.cpu()));
  CHECK(gpus.activity().touched == std::set{1, 3});
}

TEST_CASE("DeviceEnv refuses what contradicts the group that the variables describe") {
  const ScopedVariable size("WORLD_SIZE", "2");
  const TrainerOptions cpu{.accelerator = "cpu"};
  CHECK_MISCONFIGURED(DeviceEnv(cpu), Has("LOCAL_RANK") && Has("local_rank"));
  const ScopedVariable rank("RANK", "0");
  CHECK_MISCONFIGURED(DeviceEnv(cpu), Has("LOCAL_RANK") && Has("local_rank"));
  CHECK_MISCONFIGURED(DeviceEnv(cpu, {.device_index = 1, .local_rank = 0}),
                      Has("device_index=1") && Has("LOCAL_RANK"));
  CHECK_MISCONFIGURED(DeviceEnv({.num_processes = 3}, {.local_rank = 0}),
                      Has("started 2") && Has("ask for 3"));
  CHECK_MISCONFIGURED(DeviceEnv(cpu, {.world_size = 0}), Has("world_size=0"));
  CHECK_MISCONFIGURED(DeviceEnv({.num_processes = 3}, {.world_size = 1}),
                      Has("world_size=1") && Has("3 ranks"));
  CHECK(DeviceEnv(cpu, {.world_size = 1}).world_size() == 1);
}

TEST_CASE("DeviceEnv logs to its loggers, and leaves no folder unless it does") {
  const TempDir root;
  const auto logger = std::make_shared<RecordingLogger>();
  {
    DeviceEnv env({.accelerator = "cpu", .default_root_dir = root.path(), .loggers = {logger}});
    CHECK(std::filesystem::is_empty(root.path()));
    env.log("loss", torch::tensor(2.0));
    env.log("loss", 1.5);
    env.log_dict({{"loss", 1}, {"accuracy", 0.5}}, 40);
    CHECK_MISCONFIGURED(env.log("loss", torch::ones(2)), Has("one real number"));
    CHECK(env.log_dir() == root / "levin_logs/version_0");
  }
  CHECK(logger->series("loss") == RecordingLogger::Series{{0, 2}, {1, 1.5}, {40, 1}});
  CHECK(logger->status == "success");

  DeviceEnv({.accelerator = "cpu", .default_root_dir = root.path()}).log("loss", 3, 7);
  CHECK_THAT(read_file(root / "levin_logs/version_1/metrics.csv"), Has("loss,step") && Has("3.0,7"));
}

}  // namespace
}  // namespace levin::testing
