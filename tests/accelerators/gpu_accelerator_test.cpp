#include <levin/accelerators/registry.h>

#include "support/checks.h"
#include "support/environment.h"
#include "support/messages.h"
#include "support/simulated_gpu.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/InferenceMode.h>

namespace levin::testing {

TEST_CASE("an accelerator refuses a root device of another kind") {
  using Catch::Matchers::Equals;
  CHECK_MISCONFIGURED(accelerator_registry().create("cuda")->setup(torch::kCPU, 0),
                      Equals("Device should be GPU, got cpu instead"));
  CHECK_MISCONFIGURED(accelerator_registry().create("cpu")->setup({torch::kCUDA, 1}, 0),
                      Equals("Device should be CPU, got cuda:1 instead"));
}

TEST_CASE("set-up logs the visible devices and makes the root current") {
  const SimulatedGpus gpus;
  const CapturedMessages messages;
  const auto accelerator = accelerator_registry().create("sim");
  accelerator->setup(gpus.device(2), 0);
  CHECK(at::accelerator::getDeviceIndex() == 2);
  const ScopedVariable visible("SIM_VISIBLE_DEVICES", "4,6");
  accelerator->setup(gpus.device(1), 1);
  CHECK(messages.text ==
        "LOCAL_RANK: 0 - SIM_VISIBLE_DEVICES: [0,1,2,3]\nLOCAL_RANK: 1 - SIM_VISIBLE_DEVICES: [4,6]\n");
}

TEST_CASE("the cache is emptied under the root's guard, whichever device is current") {
  const SimulatedGpus gpus;
  const auto accelerator = accelerator_registry().create("sim");
  accelerator->on_train_start(gpus.device(3));
  accelerator->teardown(gpus.device(3));
  CHECK(gpus.activity().caches_emptied == std::vector{3, 3});
  CHECK(gpus.activity().touched == std::set{3});
}

TEST_CASE("batches go through pinned memory on a side stream") {
  SimulatedGpus gpus;
  const torch::Device device = gpus.device(1);
  const auto transfer = accelerator_registry().create("sim")->make_batch_transfer(device);
  REQUIRE(transfer->prefetches());
  const torch::Tensor x = torch::arange(6.0).view({2, 3});
  const Batch batch = Batch::dict({{"x", x}, {"more", Batch{x.t(), x.select(1, 0).expand({4, 2})}}});
  int uploads = 3;

  SECTION("on request") {}
  SECTION("ahead of time, once") {
    transfer->prefetch(batch);
    CHECK(gpus.activity().uploads == 3);
  }
  SECTION("again if they changed after the prefetch") {
    transfer->prefetch(batch);
    x.add_(1);
    uploads = 6;
  }
  SECTION("after the prefetch of another batch") {
    transfer->prefetch(torch::zeros({2, 3}));
    uploads = 4;
  }

  const Batch moved = transfer->to_device(batch);
  const torch::Tensor sum = moved["x"].sum() + moved.at("more")[0].sum() + moved.at("more")[1].sum();
  const SimulatedActivity activity = gpus.activity();
  CHECK(activity.uploads == uploads);
  CHECK(activity.pinned_uploads == uploads);
  CHECK(activity.side_stream_uploads == uploads);
  CHECK(activity.stream_waits == 1);
  CHECK_EMPTY(activity.hazards);
  CHECK_EMPTY(activity.host_syncs);
  CHECK(activity.touched == std::set{1});
  CHECK(sum.item<float>() == (2 * x.sum() + 4 * x.select(1, 0).sum()).item<float>());
}

TEST_CASE("a batch's memory is free by the next batch, unless the program keeps it") {
  const SimulatedGpus gpus;
  const auto transfer = accelerator_registry().create("sim")->make_batch_transfer(gpus.device(0));
  std::vector<Batch> kept(300);
  for (Batch& batch : kept) batch = transfer->to_device(torch::ones({1}));
  for (int i = 0; i < 3; ++i) transfer->to_device(torch::ones({1000}));
  CHECK(gpus.allocated_bytes(0) == 1200 + 4000);
  CHECK(kept.front().tensor().item<float>() == 1);
  kept.clear();
  transfer->to_device(Batch());
  CHECK(gpus.allocated_bytes(0) == 0);
}

TEST_CASE("a prefetched copy is handed out once, and a changed inference tensor is not missed") {
  const SimulatedGpus gpus;
  const auto transfer = accelerator_registry().create("sim")->make_batch_transfer(gpus.device(0));
  const c10::InferenceMode mode(GENERATE(false, true));
  const torch::Tensor x = torch::ones({2});
  transfer->prefetch(x);
  transfer->to_device(x).tensor().zero_();
  CHECK(transfer->to_device(x).tensor().sum().item<float>() == 2);
  transfer->prefetch(x);
  x.mul_(3);
  CHECK(transfer->to_device(x).tensor().sum().item<float>() == 6);
}

}  // namespace levin::testing
