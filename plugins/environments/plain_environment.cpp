#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/environments/internal/requeue.h>
#include <levin/plugins/environments/plain_environment.h>

namespace levin {

bool PlainEnvironment::detect(const EnvironmentVariables& variables) {
  return internal::text_variable(variables, {"WORLD_SIZE"}) &&
         internal::text_variable(variables, {"RANK", "LOCAL_RANK"});
}

std::string PlainEnvironment::main_address() const {
  if (auto address = internal::text_variable(variables_, {"MASTER_ADDR"})) return *address;
  internal::misconfigured(
      "WORLD_SIZE is set, but MASTER_ADDR is not. Set it to the address of rank 0's host: ",
      internal::kLoopbackAddress, " if all ranks run there.");
}

int PlainEnvironment::main_port() const {
  return internal::port_variable(variables_).value_or(internal::kDefaultMainPort);
}

std::optional<int> PlainEnvironment::world_size() const {
  return internal::required_variable(variables_, {"WORLD_SIZE"}, "a launcher that sets it");
}

std::optional<int> PlainEnvironment::global_rank() const {
  if (!internal::text_variable(variables_, {"RANK"}) && local_rank()) {
    if (node_rank().value_or(0) == 0) return local_rank();
    if (local_world_size()) return *node_rank() * *local_world_size() + *local_rank();
  }
  return internal::required_variable(variables_, {"RANK"}, "a launcher that sets it");
}

std::optional<int> PlainEnvironment::local_world_size() const {
  return internal::number_variable(variables_, {"LOCAL_WORLD_SIZE"});
}

std::optional<int> PlainEnvironment::local_rank() const {
  return internal::number_variable(variables_, {"LOCAL_RANK"});
}

std::optional<int> PlainEnvironment::node_rank() const {
  return internal::number_variable(variables_, {"GROUP_RANK", "NODE_RANK"});
}

void PlainEnvironment::requeue() { internal::requeue_slurm_job(variables_); }

}  // namespace levin
