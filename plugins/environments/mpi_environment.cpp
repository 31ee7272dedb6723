#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/environments/internal/requeue.h>
#include <levin/plugins/environments/mpi_environment.h>

namespace levin {

bool MPIEnvironment::detect(const EnvironmentVariables& variables) {
  // srun sets PMI_SIZE too, but only MPICH's own launcher sets MPI_LOCALNRANKS.
  return internal::text_variable(variables, {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"}).has_value();
}

std::string MPIEnvironment::main_address() const {
  if (auto address = internal::text_variable(variables_, {"MASTER_ADDR"})) return *address;
  if (local_world_size() == world_size()) return internal::kLoopbackAddress;
  internal::misconfigured(
      "mpirun started ranks on several nodes, but MASTER_ADDR is not set. Pass the address of "
      "rank 0's node: mpirun -x MASTER_ADDR=HOST with Open MPI, -genv MASTER_ADDR HOST with MPICH.");
}

int MPIEnvironment::main_port() const {
  return internal::port_variable(variables_)
      .value_or(local_world_size() == world_size() ? 0 : internal::kDefaultMainPort);
}

std::optional<int> MPIEnvironment::world_size() const {
  return internal::required_variable(variables_, {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}, "mpirun");
}

std::optional<int> MPIEnvironment::global_rank() const {
  return internal::required_variable(variables_, {"OMPI_COMM_WORLD_RANK", "PMI_RANK"}, "mpirun");
}

std::optional<int> MPIEnvironment::local_world_size() const {
  return internal::number_variable(variables_, {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"});
}

std::optional<int> MPIEnvironment::local_rank() const {
  return internal::number_variable(variables_, {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"});
}

std::string MPIEnvironment::job_id() const {
  return internal::text_variable(variables_, {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"})
      .value_or(ClusterEnvironment::job_id());
}

void MPIEnvironment::requeue() { internal::requeue_slurm_job(variables_); }

}  // namespace levin
