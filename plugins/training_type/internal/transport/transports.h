#pragma once

#include <levin/plugins/training_type/internal/control/watchdog.h>
#include <levin/plugins/training_type/internal/transport/transport.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <memory>
#include <string>

namespace levin::internal {

/// Where the ranks of a c10d back end find each other.
struct BackendSetup {
  c10::intrusive_ptr<c10d::Store> store;
  int rank;
  int world_size;
  /// This rank's address, as the others reach it.
  std::string address;
};

/// The Watchdog keeps the time, and can say who is missing, so the back ends' own clocks must not run out
/// first.
inline constexpr std::chrono::milliseconds kBackendTimeout = std::chrono::days(7);

c10::intrusive_ptr<c10d::Backend> make_gloo_backend(const BackendSetup& setup);

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const BackendSetup& setup);

std::unique_ptr<Transport> make_backend_transport(c10::intrusive_ptr<c10d::Backend> backend,
                                                  Watchdog& watchdog);

/// For the CPU tensors of ranks on one host. All ranks must call; it is null on all of them if they
/// cannot share memory.
std::unique_ptr<Transport> make_shared_memory_transport(Watchdog& watchdog);

}  // namespace levin::internal
