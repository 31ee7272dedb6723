#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/environments/internal/requeue.h>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace levin::internal {
namespace {

bool run_scontrol_requeue(std::string job) {
  std::string program = "scontrol";
  std::string command = "requeue";
  const std::array<char*, 4> arguments{program.data(), command.data(), job.data(), nullptr};
  pid_t process = 0;
  if (posix_spawnp(&process, program.c_str(), nullptr, nullptr, arguments.data(), environ) != 0) return false;
  int status = 0;
  while (waitpid(process, &status, 0) < 0) {
    if (errno != EINTR) return false;
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace

void requeue_slurm_job(const EnvironmentVariables& variables) {
  if (!text_variable(variables, {"SLURM_JOB_ID"})) return;
  const auto array = number_variable(variables, {"SLURM_ARRAY_JOB_ID"});
  const std::string job =
      array ? str(*array, "_", required_variable(variables, {"SLURM_ARRAY_TASK_ID"}, "srun"))
            : str(required_variable(variables, {"SLURM_JOB_ID"}, "srun"));
  if (run_scontrol_requeue(job)) {
    rank_zero_info("Requeued SLURM job " + job + ".");
  } else {
    rank_zero_warn("'scontrol requeue " + job +
                   "' failed. The checkpoint is saved: submit the job again to resume.");
  }
}

}  // namespace levin::internal
