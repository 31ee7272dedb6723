#include <levin/plugins/training_type/training_type_plugin.h>
#include <levin/trainer/internal/connector/given_plugins.h>
#include <levin/trainer/internal/connector/registered.h>
#include <levin/trainer/registries.h>

namespace levin::internal {
namespace {

class PluginSorter {
 public:
  void operator()(const std::string& name) {
    require_name("plugins", name, plugin_choices());
    if (add_from(precision_registry(), name) || add_from(cluster_environment_registry(), name) ||
        add_from(checkpoint_io_registry(), name)) {
      return;
    }
    const std::string strategy = to_lower(*find_name(name, plugin_choices()));
    name_training_type(strategy == "ddp_spawn" ? "ddp" : strategy);
  }
  void operator()(const std::shared_ptr<TrainingTypePlugin>& plugin) {
    keep(given.training_type, plugin, "training types");
    name_training_type(to_lower(plugin->name()));
  }
  void operator()(const std::shared_ptr<PrecisionPlugin>& plugin) {
    keep(given.precision, plugin, "precision plugins");
  }
  void operator()(const std::shared_ptr<ClusterEnvironment>& plugin) {
    keep(given.cluster_environment, plugin, "cluster environments, counting the option cluster_environment");
  }
  void operator()(const std::shared_ptr<CheckpointIO>& plugin) {
    keep(given.checkpoint_io, plugin, "checkpoint formats");
  }

  GivenPlugins given;

 private:
  template <class T>
  bool add_from(const Registry<T>& registry, const std::string& name) {
    if (!is_registered(registry, name)) return false;
    (*this)(create_registered(registry, "plugins", name));
    return true;
  }

  template <class T>
  static void keep(std::shared_ptr<T>& slot, const std::shared_ptr<T>& plugin, std::string_view kind) {
    if (!plugin) misconfigured("plugins holds a null pointer. Leave it out.");
    if (slot) misconfigured("plugins holds two ", kind, ". Give one of each kind.");
    slot = plugin;
  }

  void name_training_type(const std::string& name) {
    if (!given.strategy.empty()) misconfigured("plugins holds two training types. Give one of each kind.");
    given.strategy = name;
  }
};

PluginChoice cluster_environment_of(const PluginChoice& choice) {
  if (const auto* name = std::get_if<std::string>(&choice)) {
    return create_registered(cluster_environment_registry(), "cluster_environment", *name);
  }
  const auto* environment = std::get_if<std::shared_ptr<ClusterEnvironment>>(&choice);
  if (environment == nullptr || !*environment) {
    misconfigured("cluster_environment holds no ClusterEnvironment. Give one, or the name of one.");
  }
  return choice;
}

}  // namespace

GivenPlugins given_plugins(const TrainerOptions& options) {
  PluginSorter sorter;
  for (const PluginChoice& plugin : options.plugins.items()) std::visit(sorter, plugin);
  if (options.cluster_environment) std::visit(sorter, cluster_environment_of(*options.cluster_environment));

  GivenPlugins given = std::move(sorter.given);
  if (!given.training_type) require_name("strategy", options.strategy, strategy_choices(), {"horovod"});
  const bool both_ddp = given.strategy == "ddp" && options.strategy == "ddp_cpu";
  if (given.strategy.empty() || both_ddp) given.strategy = options.strategy;
  if (options.strategy != "auto" && given.strategy != options.strategy) {
    misconfigured("strategy=", options.strategy, " contradicts the training type ", given.strategy,
                  " in plugins. Leave out one of the two.");
  }
  if (given.strategy == "horovod" && !given.training_type && !training_type_registry().contains("horovod")) {
    misconfigured(
        "strategy=horovod cannot be honoured, since Horovod has no C++ interface. Start ddp the same way: ",
        "mpirun -np 4 ./program --strategy ddp");
  }
  given.cpu_only = given.strategy == "ddp_cpu";
  if (given.cpu_only) given.strategy = "ddp";
  return given;
}

}  // namespace levin::internal
