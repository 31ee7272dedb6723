#pragma once

#include <levin/plugins/environments/cluster_environment.h>
#include <levin/plugins/environments/variables.h>

namespace levin {

/// No launcher: Levin starts this node's ranks. Several nodes need MASTER_ADDR, MASTER_PORT and
/// NODE_RANK; a single node needs nothing.
class LocalEnvironment : public ClusterEnvironment {
 public:
  explicit LocalEnvironment(EnvironmentVariables variables = process_variables())
      : variables_(std::move(variables)) {}

  std::string name() const override { return "local"; }
  bool creates_processes_externally() const override { return false; }
  std::string main_address() const override;
  int main_port() const override;
  std::optional<int> node_rank() const override;
  void validate_settings(int processes_per_node, int num_nodes) const override;
  /// Within a SLURM job, runs `scontrol requeue`.
  void requeue() override;

 private:
  EnvironmentVariables variables_;
};

}  // namespace levin
