#pragma once

#include <levin/plugins/environments/cluster_environment.h>
#include <levin/plugins/environments/variables.h>

namespace levin {

/// `mpirun` of Open MPI, MPICH or Intel MPI, as a launcher only: no MPI library is linked. Ranks on
/// several nodes need MASTER_ADDR.
class MPIEnvironment : public ClusterEnvironment {
 public:
  explicit MPIEnvironment(EnvironmentVariables variables = process_variables())
      : variables_(std::move(variables)) {}
  static bool detect(const EnvironmentVariables& variables);

  std::string name() const override { return "mpi"; }
  bool creates_processes_externally() const override { return true; }
  std::string main_address() const override;
  /// MASTER_PORT if set. Otherwise any free port on one node, and 29500 on several.
  int main_port() const override;
  std::optional<int> world_size() const override;
  std::optional<int> global_rank() const override;
  std::optional<int> local_world_size() const override;
  std::optional<int> local_rank() const override;
  std::string job_id() const override;
  /// Within a SLURM job, runs `scontrol requeue`.
  void requeue() override;

 private:
  EnvironmentVariables variables_;
};

}  // namespace levin
