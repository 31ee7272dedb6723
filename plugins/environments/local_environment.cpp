#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/environments/internal/requeue.h>
#include <levin/plugins/environments/local_environment.h>

namespace levin {

std::string LocalEnvironment::main_address() const {
  return internal::text_variable(variables_, {"MASTER_ADDR"}).value_or(internal::kLoopbackAddress);
}

int LocalEnvironment::main_port() const {
  return internal::port_variable(variables_).value_or(internal::kDefaultMainPort);
}

std::optional<int> LocalEnvironment::node_rank() const {
  return internal::number_variable(variables_, {"NODE_RANK", "GROUP_RANK"}).value_or(0);
}

void LocalEnvironment::validate_settings(int /*processes_per_node*/, int num_nodes) const {
  if (num_nodes == 1) return;
  if (!internal::text_variable(variables_, {"MASTER_ADDR"}) ||
      !internal::text_variable(variables_, {"NODE_RANK", "GROUP_RANK"})) {
    internal::misconfigured(
        "num_nodes=", num_nodes,
        " needs a launcher, or these environment variables on each node: MASTER_ADDR (the "
        "address of node 0) and NODE_RANK (0 to ",
        num_nodes - 1, ").");
  }
  if (node_rank() >= num_nodes) {
    internal::misconfigured("NODE_RANK=", *node_rank(), " must be below num_nodes=", num_nodes, ".");
  }
}

void LocalEnvironment::requeue() { internal::requeue_slurm_job(variables_); }

}  // namespace levin
