#include <levin/plugins/environments/detection.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/environments/internal/stock_environments.h>
#include <levin/plugins/environments/local_environment.h>
#include <levin/plugins/environments/mpi_environment.h>
#include <levin/plugins/environments/plain_environment.h>
#include <levin/plugins/environments/slurm_environment.h>
#include <levin/plugins/environments/torchelastic_environment.h>

namespace levin {
namespace {

/// A SLURM job whose script starts the program without `srun`. It can be requeued all the same.
class BatchScriptEnvironment final : public LocalEnvironment {
 public:
  explicit BatchScriptEnvironment(const EnvironmentVariables& variables)
      : LocalEnvironment(variables), job_({}, variables) {}
  void requeue() override { job_.requeue(); }

 private:
  SLURMEnvironment job_;
};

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
  const std::string_view launcher = detect_launcher(variables);
  if (launcher == "local" && variables.contains("SLURM_JOB_ID"))
    return std::make_shared<BatchScriptEnvironment>(variables);
  return internal::make_cluster_environment(launcher, variables);
}

}  // namespace levin
