#include <levin/accelerators/internal/cuda_probe.h>
#include <levin/accelerators/pick_gpus.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/simulated_gpu.h"

namespace levin::testing {
namespace {

struct CountOnlyManager : DeviceManager {
  explicit CountOnlyManager(int devices) : count(devices) {}
  torch::DeviceType device_type() const override { return torch::kPrivateUse1; }
  int device_count() const override { return count; }
  std::optional<int64_t> free_memory(torch::Device /*device*/) override { return std::nullopt; }
  bool is_usable(torch::Device /*device*/) override { return true; }

  int count;
};

}  // namespace

TEST_CASE("the GPUs with most free memory are picked, sorted, and the others left untouched") {
  SimulatedGpus gpus;
  const CapturedMessages messages;
  gpus.set_free_memory(0, 2'000'000);
  gpus.set_free_memory(1, 3'000'000);
  gpus.set_free_memory(2, 1'000'000);
  gpus.set_free_memory(3, 4'000'000);
  CHECK(pick_multiple_gpus(2, gpus.manager()) == std::vector{1, 3});
  CHECK(messages.text == "Auto select gpus: [1, 3]\n");
  CHECK(gpus.activity().touched == std::set{1, 3});
  CHECK(gpus.allocated_bytes(3) == 0);
}

TEST_CASE("ties go to the lowest index, and -1 picks all") {
  SimulatedGpus gpus;
  const CapturedMessages messages;
  CHECK(pick_multiple_gpus(2, gpus.manager()) == std::vector{0, 1});
  CHECK(pick_multiple_gpus(-1, gpus.manager()) == std::vector{0, 1, 2, 3});
  CountOnlyManager silent_on_memory(3);
  CHECK(pick_multiple_gpus(2, silent_on_memory) == std::vector{0, 1});
}

TEST_CASE("a GPU that is full or busy is passed over, and listed if too few remain") {
  SimulatedGpus gpus;
  const CapturedMessages messages;
  gpus.set_free_memory(0, 0);
  gpus.set_busy(2);
  CHECK(pick_multiple_gpus(2, gpus.manager()) == std::vector{1, 3});
  CHECK_MISCONFIGURED(pick_multiple_gpus(3, gpus.manager()), Has("only 2 of the 3") && Has("[0, 2]"));
  CHECK_MISCONFIGURED(pick_multiple_gpus(-1, gpus.manager()), Has("only 2 of the 4"));
}

TEST_CASE("probing a CUDA device leaves no context on it, and passes over one that is held") {
  // Device 1 is held by another process, and device 2 fails once it is open.
  static int contexts = 0;
  static int pushed = 0;
  static int current = -1;
  const internal::CudaDriver driver{.get_device =
                                        [](int* device, int index) {
                                          *device = index;
                                          return 0;
                                        },
                                    .retain_context =
                                        [](void**, int device) {
                                          if (device == 1) return 46;
                                          current = device;
                                          ++contexts;
                                          return 0;
                                        },
                                    .release_context =
                                        [](int) {
                                          --contexts;
                                          return 0;
                                        },
                                    .push_context =
                                        [](void*) {
                                          ++pushed;
                                          return 0;
                                        },
                                    .pop_context =
                                        [](void**) {
                                          --pushed;
                                          return 0;
                                        },
                                    .get_memory =
                                        [](size_t* free, size_t*) {
                                          *free = 700;
                                          return current == 2 ? 999 : 0;
                                        }};
  CHECK(internal::probe_free_memory(driver, 0) == 700);
  CHECK_FALSE(internal::probe_free_memory(driver, 1).has_value());
  CHECK_FALSE(internal::probe_free_memory(driver, 2).has_value());
  CHECK((contexts == 0 && pushed == 0));
}

TEST_CASE("the errors that programs match on have their exact words") {
  using Catch::Matchers::Equals;
  CountOnlyManager one(1);
  CHECK_MISCONFIGURED(
      pick_multiple_gpus(0),
      Equals("auto_select_gpus=True, gpus=0 is not a valid configuration. Please select a valid "
             "number of GPU resources when using auto_select_gpus."));
  CHECK_MISCONFIGURED(pick_multiple_gpus(3, one),
                      Equals("You requested 3 GPUs but your machine only has 1 GPUs"));
}

TEST_CASE("picking refuses a negative count, and all of no GPUs") {
  CountOnlyManager none(0);
  CHECK_MISCONFIGURED(pick_multiple_gpus(-2, none), Has("gpus=-2") && Has("-1 for all"));
  CHECK_MISCONFIGURED(pick_multiple_gpus(-1, none), Has("none are available"));
}

}  // namespace levin::testing
