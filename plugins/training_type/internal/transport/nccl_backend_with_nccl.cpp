#include <levin/plugins/training_type/internal/transport/transports.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include <cstdlib>
#include <new>

namespace levin::internal {
namespace {

using NcclOptions = c10d::ProcessGroupNCCL::Options;

/// The options hold an `ncclConfig_t`, which grows with NCCL's version, and LibTorch may have been built
/// with another nccl.h than this file. So they get room to spare, only members of their base class are
/// touched, and they are never destroyed: their inline destructor would go by this file's layout.
c10::intrusive_ptr<NcclOptions> make_nccl_options() {
  constexpr size_t kSpareBytes = 4096;
  auto* options = new (::operator new(sizeof(NcclOptions) + kSpareBytes)) NcclOptions;
  options->timeout = kBackendTimeout;
  return c10::intrusive_ptr<NcclOptions>::unsafe_adapt_non_heap_allocated(options, /*expected_decrefs=*/0);
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const BackendSetup& setup) {
  // Left to itself, NCCL listens on the network even when all ranks share a host.
  if (is_loopback(setup.address)) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(setup.store, setup.rank, setup.world_size,
                                                     make_nccl_options());
}

}  // namespace levin::internal
