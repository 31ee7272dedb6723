#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/training_type/internal/launch/child_ranks.h>
#include <levin/plugins/training_type/internal/launch/rendezvous.h>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>

namespace levin::internal {
namespace {

constexpr const char* kPortKey = "levin/port";

/// For a launcher that does not say how many ranks a node has. Some, such as Kubeflow, give node 0
/// "localhost" as the main address and the other nodes its name.
bool is_kept_to_one_host(const GroupRequest& request) {
  const ClusterEnvironment& environment = request.environment;
  if (!is_loopback(environment.main_address())) return false;
  if (environment.main_port() == 0) return true;
  return environment.main_address() != "localhost" && request.num_nodes == 1 && !environment.node_rank();
}

RankInfo rank_from_launcher(const GroupRequest& request) {
  const ClusterEnvironment& environment = request.environment;
  if (!environment.world_size() || !environment.global_rank()) {
    misconfigured("The cluster environment '", environment.name(),
                  "' creates its processes externally, so it must override world_size and global_rank.");
  }
  RankInfo self{.global_rank = *environment.global_rank(),
                .world_size = *environment.world_size(),
                .local_rank = environment.local_rank(),
                .node_rank = environment.node_rank()};
  if (self.world_size == 1) return self;
  const std::optional<int> on_this_node = environment.local_world_size();
  self.one_host = on_this_node ? on_this_node == self.world_size : is_kept_to_one_host(request);
  if (environment.main_port() == 0) {
    self.job_name = environment.name() + "-" + environment.job_id();
  } else if (self.one_host && environment.provides_store()) {
    self.job_name = str("store-", environment.main_port());
  }
  return self;
}

RankInfo rank_among_own(const GroupRequest& request) {
  const int node_rank = request.num_nodes == 1 ? 0 : request.environment.node_rank().value_or(0);
  const int local_rank =
      inherited_job_name() ? required_variable(process_variables(), {"LOCAL_RANK"}, "Levin") : 0;
  RankInfo self{.global_rank = node_rank * request.processes_per_node + local_rank,
                .world_size = request.num_nodes * request.processes_per_node,
                .local_rank = local_rank,
                .node_rank = node_rank,
                .one_host = request.num_nodes == 1,
                .starts_ranks = local_rank == 0};
  if (self.world_size == 1) return {.local_rank = 0, .node_rank = 0};
  if (self.one_host)
    self.job_name = inherited_job_name().value_or(str(getpid(), "-", std::random_device()()));
  return self;
}

c10::intrusive_ptr<c10d::Store> open_launcher_store(const GroupRequest& request) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(request.environment.main_port());
  options.timeout = request.timeout;
  return c10::make_intrusive<c10d::TCPStore>(request.environment.main_address(), options);
}

}  // namespace

RankInfo find_rank(const GroupRequest& request) {
  const ClusterEnvironment& environment = request.environment;
  environment.validate_settings(request.processes_per_node, request.num_nodes);
  RankInfo self =
      environment.creates_processes_externally() ? rank_from_launcher(request) : rank_among_own(request);
  if (self.global_rank < 0 || self.global_rank >= self.world_size) {
    misconfigured("The cluster environment '", environment.name(), "' makes this process rank ",
                  self.global_rank, " of ", self.world_size,
                  ". Ranks count from 0, and must be below the world size.");
  }
  if (!self.one_host && environment.main_port() == 0) {
    misconfigured("Ranks on several nodes cannot meet at port 0. Set MASTER_PORT to a free port of node 0.");
  }
  return self;
}

Socket meet_rank_zero(const GroupRequest& request, const RankInfo& self) {
  Endpoint endpoint;
  c10::intrusive_ptr<c10d::Store> launcher_store;
  if (self.job_name) {
    endpoint.name = str("levin-", geteuid(), "-", *self.job_name);
  } else {
    endpoint.host = self.one_host           ? kLoopbackAddress
                    : self.global_rank == 0 ? ""
                                            : request.environment.main_address();
    if (request.environment.provides_store()) {
      launcher_store = open_launcher_store(request);
    } else {
      endpoint.port = request.environment.main_port();
    }
  }

  if (self.global_rank == 0) {
    Socket listener = Socket::listen(endpoint);
    if (launcher_store) launcher_store->set(kPortKey, std::to_string(listener.port()));
    return listener;
  }

  const auto deadline = std::chrono::steady_clock::now() + request.timeout;
  std::string problem = "It has not announced a port";
  for (std::chrono::milliseconds pause(5);; pause = std::min(2 * pause, std::chrono::milliseconds(200))) {
    // Read each time: after a restart the store holds the port of the attempt before, at first.
    if (launcher_store && launcher_store->check({kPortKey}))
      endpoint.port = std::stoi(launcher_store->get_to_str(kPortKey));
    if (!launcher_store || endpoint.port != 0) {
      if (Socket connection = Socket::connect(endpoint, problem); connection.is_open()) return connection;
    }
    if (std::chrono::steady_clock::now() > deadline) break;
    std::this_thread::sleep_for(pause);
  }
  throw DistributedError(
      str("Rank ", self.global_rank, " waited ", std::chrono::duration<double>(request.timeout).count(),
          " s in vain for rank 0 at ", endpoint.describe(), ": ", problem,
          ". Check that it is running and can be reached there, or raise distributed_timeout.",
          is_loopback(endpoint.host) || self.job_name
              ? ""
              : " If its own MASTER_ADDR is 127.0.0.1, it may be listening on loopback alone."));
}

}  // namespace levin::internal
