#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/environments/internal/requeue.h>
#include <levin/plugins/environments/slurm_environment.h>

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace levin {
namespace {

int slurm_node_count(const EnvironmentVariables& variables) {
  return internal::number_variable(variables, {"SLURM_STEP_NUM_NODES", "SLURM_NNODES"}).value_or(1);
}

/// Unset for SLURM's own steps, such as an interactive shell's, whose numbers are past an int.
std::optional<int> slurm_step(const EnvironmentVariables& variables) {
  return internal::to_count(
      internal::text_variable(variables, {"SLURM_STEP_ID", "SLURM_STEPID"}).value_or(""));
}

/// `srun --pty` gives its first task a terminal. Is that task another process, with no script to run?
bool is_typed_into_task(const EnvironmentVariables& variables) {
  const auto task = internal::to_count(internal::text_variable(variables, {"SLURM_TASK_PID"}).value_or(""));
  if (!task || *task == getpid() || !variables.contains("SLURM_PTY_PORT")) return false;
  const std::filesystem::path process = internal::str("/proc/", *task);
  std::ifstream command(process / "cmdline");
  std::string word;
  std::getline(command, word, '\0');
  while (std::getline(command, word, '\0')) {
    if (!word.starts_with('-')) return false;
  }
  std::error_code gone;
  return std::filesystem::read_symlink(process / "fd/0", gone).parent_path() == "/dev/pts";
}

}  // namespace

bool SLURMEnvironment::detect(const EnvironmentVariables& variables) {
  if (!slurm_step(variables) || !internal::text_variable(variables, {"SLURM_PROCID"})) return false;
  const auto tasks = internal::text_variable(variables, {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
  const auto job_name = internal::text_variable(variables, {"SLURM_JOB_NAME"});
  const bool is_shell =
      variables.contains("SLURM_PTY_PORT") || job_name == "bash" || job_name == "interactive";
  return tasks && !(is_shell && tasks == "1") && !is_typed_into_task(variables);
}

std::string SLURMEnvironment::resolve_root_node_address(std::string_view nodes) {
  std::string host;
  for (size_t at = 0; at < nodes.size() && nodes[at] != ',' && nodes[at] != ' '; ++at) {
    if (nodes[at] != '[') {
      host += nodes[at];
      continue;
    }
    const size_t close = nodes.find(']', at);
    if (close == std::string_view::npos)
      internal::misconfigured("SLURM's node list '", nodes, "' lacks a ']'.");
    host += nodes.substr(at + 1, nodes.find_first_of(",-]", at) - at - 1);
    at = close;
  }
  if (host.empty() || host.find_first_of("[] ") != std::string::npos)
    internal::misconfigured("SLURM's node list '", nodes, "' names no host. Set MASTER_ADDR.");
  return host;
}

std::string SLURMEnvironment::main_address() const {
  if (auto address = internal::text_variable(variables_, {"MASTER_ADDR"})) return *address;
  if (slurm_node_count(variables_) == 1) return internal::kLoopbackAddress;
  return resolve_root_node_address(
      internal::text_variable(variables_, {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"})
          .value_or(""));
}

int SLURMEnvironment::main_port() const {
  if (const auto port = internal::port_variable(variables_)) return *port;
  if (slurm_node_count(variables_) == 1) return 0;
  const int64_t job = internal::required_variable(variables_, {"SLURM_JOB_ID"}, "srun");
  const int64_t step = slurm_step(variables_).value_or(0);
  // Below the ports that Linux hands out for outgoing connections.
  return 15000 + static_cast<int>((job + step * 1009) % 10000);
}

std::optional<int> SLURMEnvironment::world_size() const {
  return internal::required_variable(variables_, {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, "srun");
}

std::optional<int> SLURMEnvironment::global_rank() const {
  return internal::required_variable(variables_, {"SLURM_PROCID"}, "srun");
}

std::optional<int> SLURMEnvironment::local_world_size() const {
  if (slurm_node_count(variables_) == 1) return world_size();
  // "2(x3),1" is two tasks on each of three nodes, then one.
  std::istringstream runs(
      internal::text_variable(variables_, {"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"})
          .value_or(""));
  int node = node_rank().value_or(0);
  for (std::string run; std::getline(runs, run, ',');) {
    const size_t open = run.find("(x");
    node -= open == std::string::npos
                ? 1
                : internal::to_count(run.substr(open + 2, run.size() - open - 3)).value_or(1);
    if (node < 0) return internal::to_count(run.substr(0, open));
  }
  return std::nullopt;
}

std::optional<int> SLURMEnvironment::local_rank() const {
  return internal::number_variable(variables_, {"SLURM_LOCALID"});
}

std::optional<int> SLURMEnvironment::node_rank() const {
  return internal::number_variable(variables_, {"SLURM_NODEID"});
}

void SLURMEnvironment::validate_settings(int processes_per_node, int num_nodes) const {
  const int64_t asked = int64_t{processes_per_node} * num_nodes;
  const int tasks = *world_size();
  if (asked == 1 || asked == tasks) return;
  internal::misconfigured("srun started ", tasks, tasks == 1 ? " task" : " tasks",
                          ", but the options ask for ", asked, " ranks: ", processes_per_node,
                          " on each of num_nodes=", num_nodes, ". Use srun --nodes=", num_nodes,
                          " --ntasks-per-node=", processes_per_node,
                          ", or set cluster_environment=local to have Levin start its own ranks.");
}

std::string SLURMEnvironment::job_id() const {
  return internal::str(internal::required_variable(variables_, {"SLURM_JOB_ID"}, "srun"), ".",
                       slurm_step(variables_).value_or(0));
}

void SLURMEnvironment::requeue() {
  if (options_.auto_requeue) internal::requeue_slurm_job(variables_);
}

}  // namespace levin
