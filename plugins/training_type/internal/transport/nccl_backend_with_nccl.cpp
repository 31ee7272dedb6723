#include <levin/plugins/training_type/internal/transport/transports.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include <cstdlib>

namespace levin::internal {

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const BackendSetup& setup) {
  // Left to itself, NCCL listens on the network even when all ranks share a host.
  if (is_loopback(setup.address)) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = kBackendTimeout;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(setup.store, setup.rank, setup.world_size, options);
}

}  // namespace levin::internal
