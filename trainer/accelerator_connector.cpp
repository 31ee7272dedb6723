#include <levin/accelerators/accelerator.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/environments/detection.h>
#include <levin/plugins/environments/internal/stock_environments.h>
#include <levin/plugins/io/async_checkpoint_io.h>
#include <levin/plugins/io/torch_checkpoint_io.h>
#include <levin/plugins/precision/apex_precision.h>
#include <levin/plugins/training_type/ddp2.h>
#include <levin/trainer/accelerator_connector.h>
#include <levin/trainer/internal/connector/given_plugins.h>
#include <levin/trainer/internal/connector/placement.h>
#include <levin/trainer/internal/connector/registered.h>
#include <levin/trainer/internal/option_checks.h>
#include <levin/trainer/registries.h>

namespace levin {
namespace {

using internal::GivenPlugins;
using internal::launched_ranks;
using internal::misconfigured;

bool placed_on_cpu(const Placement& placement) { return placement.accelerator->name() == "cpu"; }

std::shared_ptr<ClusterEnvironment> choose_cluster_environment(const TrainerOptions& options,
                                                               const GivenPlugins& given) {
  if (given.cluster_environment) return given.cluster_environment;
  return options.detect_cluster ? detect_cluster_environment(process_variables())
                                : internal::make_cluster_environment("local", process_variables());
}

// Refuses what one process cannot do.
void check_one_process(const std::string& strategy, const Placement& placement) {
  const ClusterEnvironment& environment = *placement.cluster_environment;
  if (launched_ranks(environment) > 1) {
    misconfigured("strategy=", strategy, " is one process, but the launcher (", environment.name(),
                  ") started ", launched_ranks(environment),
                  ". Use strategy=ddp, or detect_cluster=false for separate runs.");
  }
  if (placement.num_nodes > 1) {
    misconfigured("strategy=", strategy, " is one process, so it cannot span num_nodes=", placement.num_nodes,
                  ". Use strategy=ddp or ddp2.");
  }
  if (placement.devices.size() > 1 && strategy == "single_device") {
    misconfigured("strategy=single_device cannot use ", placement.devices.size(),
                  " devices. Use strategy=ddp.");
  }
}

std::string choose_strategy(const GivenPlugins& given, const Placement& placement) {
  const bool several = placement.devices.size() > 1 || placement.num_nodes > 1 ||
                       launched_ranks(*placement.cluster_environment) > 1;
  std::string automatic = several ? "ddp" : "single_device";
  const std::string& strategy = given.strategy;
  if (strategy == "auto") return automatic;
  if (strategy == "ddp_cpu") return "ddp";
  if (strategy == "dp" || strategy == "single_device") check_one_process(strategy, placement);
  const bool needs_gpus = strategy == "dp" || (strategy == "ddp2" && placement.devices.size() > 1);
  if (!needs_gpus || !placed_on_cpu(placement) || given.training_type) return strategy;
  rank_zero_warn(internal::str("strategy=", strategy,
                               " spreads each batch over GPUs. On the CPU, the run uses ", automatic, "."));
  return automatic;
}

void check_replica_options(const TrainerOptions& options, const std::string& strategy,
                           const Placement& placement) {
  if (strategy != "dp" && strategy != "ddp2") return;
  if (options.amp_type == "apex") {
    misconfigured("amp_type=apex does not work with strategy=", strategy,
                  ". Use strategy=ddp, or amp_type=native.");
  }
  if (options.sync_batchnorm && placement.devices.size() > 1) {
    misconfigured("sync_batchnorm=true does not reach the replicas of strategy=", strategy,
                  ". Use strategy=ddp.");
  }
}

DDPOptions ddp_options_of(const TrainerOptions& options) {
  DDPOptions ddp{.find_unused_parameters = options.find_unused_parameters,
                 .timeout = options.distributed_timeout};
  if (options.gradient_compression == "fp16") ddp.gradient_compression = torch::kFloat16;
  if (options.gradient_compression == "bf16") ddp.gradient_compression = torch::kBFloat16;
  return ddp;
}

// A DDPPlugin that the user made has settings of its own, which the options would not reach.
void check_own_ddp(const DDPOptions& own, const DDPOptions& asked) {
  const DDPOptions unset;
  const auto check = [&](auto field, std::string_view option) {
    if (asked.*field == unset.*field || asked.*field == own.*field) return;
    misconfigured(option, " contradicts the DDPPlugin that was given. Set it in that plugin's DDPOptions.");
  };
  check(&DDPOptions::find_unused_parameters, "find_unused_parameters");
  check(&DDPOptions::gradient_compression, "gradient_compression");
  check(&DDPOptions::timeout, "distributed_timeout");
}

std::shared_ptr<TrainingTypePlugin> make_training_type(const TrainerOptions& options,
                                                       const GivenPlugins& given,
                                                       const std::string& strategy) {
  std::shared_ptr<TrainingTypePlugin> plugin = given.training_type;
  if (!plugin && strategy == "ddp") return std::make_shared<DDPPlugin>(ddp_options_of(options));
  if (!plugin && strategy == "ddp2") return std::make_shared<DDP2Plugin>(ddp_options_of(options));
  if (!plugin) {
    plugin = internal::create_registered(training_type_registry(), "strategy", strategy);
  }
  if (const auto* ddp = dynamic_cast<const DDPPlugin*>(plugin.get())) {
    check_own_ddp(ddp->options(), ddp_options_of(options));
  }
  return plugin;
}

std::shared_ptr<PrecisionPlugin> choose_precision(const TrainerOptions& options, const GivenPlugins& given) {
  std::string level = options.amp_level;
  if (level.empty() && options.amp_type == "apex" && options.precision == 16) level = "O2";
  auto asked = level.empty()
                   ? internal::create_registered(precision_registry(), "precision", options.precision.name())
                   : apex_precision(level);
  if (!given.precision) return asked;
  if ((options.precision != 32 || !level.empty()) && asked->name() != given.precision->name()) {
    misconfigured(level.empty() ? internal::str("precision=", options.precision) : "amp_level=" + level,
                  " contradicts the precision plugin ", given.precision->name(),
                  " in plugins. Leave out one of the two.");
  }
  return given.precision;
}

std::shared_ptr<CheckpointIO> choose_checkpoint_io(const TrainerOptions& options, const GivenPlugins& given) {
  std::shared_ptr<CheckpointIO> io = given.checkpoint_io;
  if (!io) io = std::make_shared<TorchCheckpointIO>();
  if (!options.async_checkpointing || std::dynamic_pointer_cast<AsyncCheckpointIO>(io)) return io;
  return std::make_shared<AsyncCheckpointIO>(std::move(io));
}

Plan make_plan(const TrainerOptions& options) {
  const GivenPlugins given = internal::given_plugins(options);
  if (given.strategy == "horovod" && !given.training_type && !training_type_registry().contains("horovod")) {
    misconfigured(
        "strategy=horovod cannot be honoured, since Horovod has no C++ interface. Start ddp the same way: ",
        "mpirun -np 4 ./program --strategy ddp");
  }
  Plan plan;
  plan.placement =
      internal::choose_placement(options, given.strategy, choose_cluster_environment(options, given));
  const Placement& placement = plan.placement;
  const ClusterEnvironment& environment = *placement.cluster_environment;

  const std::string strategy = choose_strategy(given, placement);
  check_replica_options(options, strategy, placement);
  if (environment.creates_processes_externally() && (strategy == "ddp" || strategy == "ddp2")) {
    const int processes = strategy == "ddp" ? static_cast<int>(placement.devices.size()) : 1;
    environment.validate_settings(processes, placement.num_nodes);
  }
  plan.training_type = make_training_type(options, given, strategy);
  plan.precision = choose_precision(options, given);
  plan.checkpoint_io = choose_checkpoint_io(options, given);
  plan.shards_data = options.use_distributed_sampler;
  plan.is_slurm_managing_tasks =
      environment.name() == "slurm" && (strategy != "dp" || placement.devices.size() == 1);
  return plan;
}

}  // namespace

AcceleratorConnector::AcceleratorConnector(const TrainerOptions& options)
    : plan_(make_plan(internal::checked_options(options))) {}

std::string AcceleratorConnector::describe() const {
  const Placement& placement = plan_.placement;
  const size_t count = placement.devices.size();
  std::string devices = placed_on_cpu(placement) && count > 1 ? internal::str("cpu (", count, " processes)")
                                                              : internal::join(placement.devices);
  if (placement.num_nodes > 1) devices += internal::str(" on each of ", placement.num_nodes, " nodes");
  std::string strategy = plan_.training_type->name();
  if (const int ranks = launched_ranks(*placement.cluster_environment); ranks > 1) {
    strategy += internal::str(" (", ranks, " ranks from ", placement.cluster_environment->name(), ")");
  }
  return internal::str("Devices: ", devices, " | Strategy: ", strategy,
                       " | Precision: ", plan_.precision->name());
}

}  // namespace levin
