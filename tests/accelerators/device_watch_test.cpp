#include <levin/accelerators/internal/device_watch.h>

#include "support/checks.h"
#include "support/simulated_gpu.h"

namespace levin::testing {

TEST_CASE("with sound devices, a watch changes no error and gives the terminate handler back") {
  const SimulatedGpus gpus;
  const std::terminate_handler before = std::get_terminate();
  const std::exception_ptr error = std::make_exception_ptr(std::runtime_error("own"));
  std::optional<internal::DeviceWatch> first(std::in_place, std::vector{gpus.device(0)});
  std::optional<internal::DeviceWatch> second(std::in_place, std::vector{gpus.device(0), gpus.device(1)});
  CHECK(first->explain(error) == error);
  first.reset();
  CHECK(std::get_terminate() != before);
  second.reset();
  CHECK(std::get_terminate() == before);
  const internal::DeviceWatch on_cpu({torch::kCPU});
  CHECK(std::get_terminate() == before);
}

}  // namespace levin::testing
