#pragma once

#include <levin/plugins/environments/cluster_environment.h>
#include <levin/plugins/environments/variables.h>

namespace levin {

/// Any launcher that gives each rank MASTER_ADDR, MASTER_PORT, WORLD_SIZE and RANK. It may add
/// LOCAL_RANK, LOCAL_WORLD_SIZE and NODE_RANK; with all three, RANK can be left out.
class PlainEnvironment : public ClusterEnvironment {
 public:
  explicit PlainEnvironment(EnvironmentVariables variables = process_variables())
      : variables_(std::move(variables)) {}
  static bool detect(const EnvironmentVariables& variables);

  std::string name() const override { return "plain"; }
  bool creates_processes_externally() const override { return true; }
  std::string main_address() const override;
  int main_port() const override;
  std::optional<int> world_size() const override;
  std::optional<int> global_rank() const override;
  std::optional<int> local_world_size() const override;
  std::optional<int> local_rank() const override;
  std::optional<int> node_rank() const override;
  /// Within a SLURM job, runs `scontrol requeue`.
  void requeue() override;

 protected:
  const EnvironmentVariables& variables() const { return variables_; }

 private:
  EnvironmentVariables variables_;
};

}  // namespace levin
