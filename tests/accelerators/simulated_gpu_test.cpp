// Other tests trust what the simulated device reports, so these make it report each thing.
#include "support/checks.h"
#include "support/simulated_gpu.h"

#include <c10/core/Event.h>
#include <torch/torch.h>

namespace levin::testing {

TEST_CASE("the simulated device computes what the CPU does, forward and backward") {
  SimulatedGpus gpus;
  const auto gradients_on = [](torch::Device device) {
    torch::manual_seed(0);
    torch::nn::Sequential net(torch::nn::Conv2d(1, 3, 3), torch::nn::BatchNorm2d(3), torch::nn::ReLU(),
                              torch::nn::MaxPool2d(2), torch::nn::Flatten(), torch::nn::Linear(12, 4));
    net->to(device);
    const torch::Tensor scores = net->forward(torch::randn({5, 1, 6, 6}).to(device));
    const torch::Tensor labels = torch::randint(4, {5}).to(device);
    (torch::nn::functional::cross_entropy(scores, labels) + torch::mse_loss(scores, scores.detach() + 1))
        .backward();
    std::vector<torch::Tensor> results = {net->buffers().front()};
    for (const torch::Tensor& parameter : net->parameters()) results.push_back(parameter.grad().flatten());
    return torch::cat(results);
  };
  const torch::Tensor result = gradients_on(gpus.device(2));
  CHECK(result.device() == gpus.device(2));
  CHECK(torch::allclose(result.cpu(), gradients_on(torch::kCPU), 1e-5, 1e-6));
  CHECK(gpus.activity().touched == std::set{2});
  CHECK(gpus.activity().hazards.empty());
}

TEST_CASE("the simulated device refuses to mix devices, but for a scalar on the host") {
  SimulatedGpus gpus;
  const torch::Tensor one = torch::ones({2}, gpus.device(1));
  CHECK_ERROR(one + torch::ones({2}, gpus.device(2)), c10::Error, Has("sim:1 and sim:2"));
  CHECK_ERROR(one + torch::ones({2}), c10::Error, Has("sim:1 and cpu"));
  CHECK((one + torch::ones({})).sum().item<float>() == 4);
}

TEST_CASE("the simulated device counts host syncs") {
  SimulatedGpus gpus;
  const torch::Tensor x = torch::ones({3}).pin_memory().to(gpus.device(0), /*non_blocking=*/true) * 2;
  CHECK(gpus.activity().host_syncs.empty());
  CHECK(x.sum().item<float>() == 6);
  CHECK(x.cpu().to(gpus.device(0)).nonzero().numel() == 3);
  CHECK(gpus.activity().host_syncs == std::vector<std::string>{"aten::_local_scalar_dense",
                                                               "a copy to the host", "a copy from the host",
                                                               "aten::nonzero"});
}

TEST_CASE("the simulated device notices races between streams") {
  SimulatedGpus gpus;
  const torch::Device device = gpus.device(0);
  const c10::Stream side = gpus.manager().create_stream(device);
  torch::Tensor x;
  {
    const c10::StreamGuard guard(side);
    x = torch::ones({3}, device);
  }
  x.sum();
  REQUIRE(gpus.activity().hazards.size() == 2);
  CHECK_THAT(gpus.activity().hazards[0], Has("does not wait"));
  CHECK_THAT(gpus.activity().hazards[1], Has("record_stream"));
}

TEST_CASE("an index out of range loses a simulated device, some calls later and for good") {
  const SimulatedGpus gpus;
  const torch::Tensor x = torch::ones({3}, gpus.device(1));
  torch::Tensor picked;
  CHECK_NOTHROW(picked = x.index_select(0, torch::full({2}, 3, x.options().dtype(torch::kLong))));
  CHECK_ERROR(picked.cpu(), c10::AcceleratorError, Has("device-side assert"));
  CHECK_THROWS_AS(x + 1, c10::AcceleratorError);
  CHECK(torch::ones({}, gpus.device(0)).item<float>() == 1);
}

TEST_CASE("each simulated device draws from its own generator") {
  SimulatedGpus gpus;
  const torch::Tensor host_state = at::globalContext().defaultGenerator(torch::kCPU).get_state();
  const auto draw = [&](int index) {
    return torch::dropout(torch::rand({64}, gpus.device(index)), 0.5, true).cpu();
  };
  const torch::Tensor first = draw(1);
  CHECK(first.equal(draw(2)));
  CHECK_FALSE(first.equal(draw(1)));
  CHECK(host_state.equal(at::globalContext().defaultGenerator(torch::kCPU).get_state()));
}

}  // namespace levin::testing
