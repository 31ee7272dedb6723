#include <levin/core/internal/inherited_seeds.h>
#include <levin/core/internal/process_rank.h>
#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/training_type/internal/launch/child_ranks.h>

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <thread>

namespace levin::internal {
namespace {

constexpr const char* kJobVariable = "LEVIN_JOB";
constexpr const char* kSeedsVariable = "LEVIN_SEEDS";

/// How this process began.
struct ProcessStart {
  ProcessStart() {
    std::error_code unknown;
    directory = std::filesystem::current_path(unknown);
    const EnvironmentVariables variables = process_variables();
    const auto parent = to_count(text_variable(variables, {kParentVariable}).value_or(""));
    // A program that a rank runs has these variables too.
    if (parent == getppid()) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      job_name = text_variable(variables, {kJobVariable});
    }
    if (parent && kill(*parent, 0) != 0 && errno == ESRCH && variables.contains(kJobVariable)) raise(SIGKILL);
    std::istringstream seeds(job_name ? text_variable(variables, {kSeedsVariable}).value_or("") : "");
    start_seed_history(std::vector<uint64_t>(std::istream_iterator<uint64_t>(seeds), {}));
    // So that no such program takes itself for an orphaned rank.
    unsetenv(kJobVariable);
  }

  std::filesystem::path directory;
  std::optional<std::string> job_name;
};

const ProcessStart& process_start() {
  static const ProcessStart start;
  return start;
}

// Has the above happen before `main`, which may draw numbers or change directory at once.
[[maybe_unused]] const ProcessStart& recorded_before_main = process_start();

/// The program's path, so that the ranks have its name in `ps`, unless that file has been replaced.
std::string own_program() {
  const std::filesystem::path link = "/proc/self/exe";
  std::error_code gone;
  const std::filesystem::path path = std::filesystem::read_symlink(link, gone);
  return std::filesystem::equivalent(link, path, gone) ? path : link;
}

std::vector<char*> as_c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1, nullptr);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

/// Returns 0, or an error number.
int spawn_own_program(const EnvironmentVariables& variables, pid_t& process) {
  std::vector<std::string> arguments;
  std::ifstream command_line("/proc/self/cmdline", std::ios::binary);
  for (std::string argument; std::getline(command_line, argument, '\0');) arguments.push_back(argument);
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(str(name, "=", value));

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  const std::filesystem::path& directory = process_start().directory;
  if (!directory.empty()) posix_spawn_file_actions_addchdir_np(&actions, directory.c_str());
  const int error = posix_spawn(&process, own_program().c_str(), &actions, nullptr,
                                as_c_strings(arguments).data(), as_c_strings(entries).data());
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

const std::optional<std::string>& inherited_job_name() { return process_start().job_name; }

void ChildRanks::start(int rank, const std::string& job_name, EnvironmentVariables variables,
                       std::function<void(const std::string&)> on_failure) {
  variables[kParentVariable] = std::to_string(getpid());
  variables[kJobVariable] = job_name;
  variables[kSeedsVariable] = join(seed_history(), " ");
  const std::scoped_lock lock(mutex_);
  // The kernel ends a child when the thread that started it ends, so each gets a thread that outlives it.
  std::thread([this, rank, variables = std::move(variables), on_failure = std::move(on_failure)] {
    if (const std::string problem = run(rank, variables); !problem.empty()) on_failure(problem);
    const std::scoped_lock finished(mutex_);
    --unfinished_;
    changed_.notify_all();
  }).detach();
  ++unfinished_;
}

void ChildRanks::wait(std::optional<std::chrono::milliseconds> patience) {
  std::unique_lock lock(mutex_);
  const auto all_ended = [&] { return unfinished_ == 0; };
  if (!patience) return changed_.wait(lock, all_ended);
  if (changed_.wait_for(lock, *patience, all_ended)) return;
  killing_ = true;
  for (const pid_t process : running_) kill(process, SIGKILL);
  // A process that is stuck in a driver may outlast even this.
  changed_.wait_for(lock, std::chrono::seconds(1), all_ended);
}

std::string ChildRanks::run(int rank, const EnvironmentVariables& variables) {
  std::unique_lock lock(mutex_);
  pid_t process = 0;
  if (const int error = spawn_own_program(variables, process)) {
    return str("Rank ", rank, " cannot be started from ", own_program(), ": ", std::strerror(error), ".");
  }
  running_.insert(process);
  lock.unlock();

  // It is reaped only under the lock, so that its id cannot pass to a stranger while it is listed.
  siginfo_t end{};
  while (waitid(P_PID, static_cast<id_t>(process), &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) continue;
  lock.lock();
  running_.erase(process);
  waitpid(process, nullptr, WNOHANG);

  if (end.si_status == 0) return {};
  if (end.si_code == CLD_EXITED) return str("Rank ", rank, " exited with code ", end.si_status, ".");
  std::string problem =
      str("Rank ", rank, " was ended by signal ", end.si_status, " (", strsignal(end.si_status), ").");
  // Its closed socket usually loses the group first, with a reason that lacks the signal.
  if (!killing_) any_rank_info(problem);
  return problem;
}

}  // namespace levin::internal
