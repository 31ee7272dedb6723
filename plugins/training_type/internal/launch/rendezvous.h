#pragma once

#include <levin/plugins/environments/cluster_environment.h>
#include <levin/plugins/training_type/internal/control/socket.h>

#include <c10/core/Device.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace levin::internal {

/// The group that a Trainer's options ask for.
struct GroupRequest {
  const ClusterEnvironment& environment;
  /// This node's.
  std::vector<c10::Device> devices;
  int processes_per_node;
  int num_nodes;
  std::chrono::milliseconds timeout;
};

/// This process's place in a group, as far as is known before the ranks meet.
struct RankInfo {
  int global_rank = 0;
  int world_size = 1;
  std::optional<int> local_rank = {};
  std::optional<int> node_rank = {};
  /// Whether all ranks are known to share a host.
  bool one_host = true;
  /// Whether this process must start the other ranks of its node.
  bool starts_ranks = false;
  /// If set, the ranks meet under this name, and not at the environment's address.
  std::optional<std::string> job_name = {};
};

/// Throws a MisconfigurationException if the request and its environment do not add up.
RankInfo find_rank(const GroupRequest& request);

/// On rank zero, a socket that listens for the others. Elsewhere, one that is connected to it.
Socket meet_rank_zero(const GroupRequest& request, const RankInfo& self);

}  // namespace levin::internal
