#include <levin/core/internal/text.h>
#include <levin/plugins/environments/detection.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/trainer/internal/connector/device_env_plan.h>
#include <levin/trainer/internal/connector/given_plugins.h>
#include <levin/trainer/internal/connector/placement.h>
#include <levin/trainer/internal/connector/plan.h>

namespace levin::internal {
namespace {

void check_at_least(const std::optional<int>& value, int least, std::string_view option) {
  if (value && *value < least) misconfigured(option, "=", *value, " must be at least ", least, ".");
}

EnvironmentVariables variables_under(const DeviceEnvOptions& own) {
  if (own.world_size == 1) return {};
  EnvironmentVariables variables = process_variables();
  const std::string launcher = detect_cluster_environment(variables)->name();
  const bool by_srun = launcher == "slurm";
  const bool by_mpirun = launcher == "mpi";
  if (own.world_size) {
    variables[by_srun     ? "SLURM_STEP_NUM_TASKS"
              : by_mpirun ? "OMPI_COMM_WORLD_SIZE"
                          : "WORLD_SIZE"] = std::to_string(*own.world_size);
  }
  if (own.local_rank) {
    variables[by_srun     ? "SLURM_LOCALID"
              : by_mpirun ? "OMPI_COMM_WORLD_LOCAL_RANK"
                          : "LOCAL_RANK"] = std::to_string(*own.local_rank);
  }
  return variables;
}

[[noreturn]] void refuse_missing_local_rank(int world_size) {
  misconfigured("The world size is ", world_size,
                ", but this process has no local rank. Set the environment variable "
                "LOCAL_RANK, as torchrun does, or the option local_rank.");
}

[[noreturn]] void refuse_device_index(int index, int world_size) {
  misconfigured("device_index=", index, " would put all ", world_size,
                " ranks on one device. Leave it out: each rank "
                "takes the device of its LOCAL_RANK, or of the option local_rank.");
}

}  // namespace

Plan plan_device_env(TrainerOptions options, const DeviceEnvOptions& own) {
  check_at_least(own.device_index, 0, "device_index");
  check_at_least(own.local_rank, 0, "local_rank");
  check_at_least(own.world_size, 1, "world_size");

  std::shared_ptr<ClusterEnvironment> environment = given_plugins(options).cluster_environment;
  std::optional<int> expected = own.world_size;
  if (!environment && options.detect_cluster) {
    const EnvironmentVariables variables = variables_under(own);
    environment = detect_cluster_environment(variables);
    options.cluster_environment = environment;
    if (!expected && !variables.contains(kParentVariable))
      expected = number_variable(variables, {"WORLD_SIZE"});
  } else if (own.local_rank) {
    misconfigured("local_rank=", *own.local_rank,
                  " stands in for what a launcher sets, so it cannot be combined with "
                  "cluster_environment or detect_cluster=false. Leave out one of the two.");
  }
  const int launched = environment ? launched_ranks(*environment) : 1;
  if (launched > 1 && !environment->local_rank()) refuse_missing_local_rank(launched);

  if (own.device_index) {
    if (const int ranks = std::max(launched, options.num_processes); ranks > 1)
      refuse_device_index(*own.device_index, ranks);
    if (options.devices.is_set()) {
      misconfigured("device_index=", *own.device_index, " and devices=", options.devices,
                    " both choose devices. Leave out one of the two.");
    }
    options.devices = std::vector{*own.device_index};
  }

  Plan plan = make_plan(options);
  const Placement& placement = plan.placement;
  const TrainingTypeTraits traits = plan.training_type->traits();
  if (traits.replicates_module && traits.spans_processes == true && placement.devices.size() > 1) {
    misconfigured("DeviceEnv has no strategy=", plan.training_type->name(),
                  ". Use strategy=ddp with wrap_distributed, or dp with wrap_parallel.");
  }
  const int per_node = traits.replicates_module ? 1 : static_cast<int>(placement.devices.size());
  const int ranks = launched > 1 ? launched : per_node * placement.num_nodes;
  if (own.device_index && ranks > 1) refuse_device_index(*own.device_index, ranks);
  if (ranks == 1 && expected > 1) refuse_missing_local_rank(*expected);
  if (own.world_size && own.world_size != ranks) {
    misconfigured("world_size=", *own.world_size,
                  ", which stands in for WORLD_SIZE, but the options ask for a group of ", ranks,
                  " ranks. Make the two agree.");
  }
  return plan;
}

}  // namespace levin::internal
