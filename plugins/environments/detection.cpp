#include <levin/plugins/environments/detection.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/environments/internal/stock_environments.h>
#include <levin/plugins/environments/mpi_environment.h>
#include <levin/plugins/environments/plain_environment.h>
#include <levin/plugins/environments/slurm_environment.h>
#include <levin/plugins/environments/torchelastic_environment.h>

namespace levin {
namespace {

std::string_view detect_launcher(const EnvironmentVariables& variables) {
  if (variables.contains(internal::kParentVariable)) return "local";
  if (TorchElasticEnvironment::detect(variables)) return "torchelastic";
  if (PlainEnvironment::detect(variables)) return "plain";
  if (MPIEnvironment::detect(variables)) return "mpi";
  if (SLURMEnvironment::detect(variables)) return "slurm";
  return "local";
}

}  // namespace

std::shared_ptr<ClusterEnvironment> detect_cluster_environment(const EnvironmentVariables& variables) {
  return internal::make_cluster_environment(detect_launcher(variables), variables);
}

}  // namespace levin
