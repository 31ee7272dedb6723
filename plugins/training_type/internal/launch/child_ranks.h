#pragma once

#include <levin/plugins/environments/variables.h>

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>

namespace levin::internal {

/// The name that a parent gave this job, if this process is a rank that Levin started.
const std::optional<std::string>& inherited_job_name();

/// The ranks that this process starts by running its own program again, with the same arguments,
/// working directory and seeds. The kernel ends them if this process dies. It must live as long as
/// the process.
class ChildRanks {
 public:
  /// `on_failure` is told, on another thread, if the rank cannot start or ends other than with code 0.
  void start(int rank, const std::string& job_name, EnvironmentVariables variables,
             std::function<void(const std::string& reason)> on_failure);
  /// Returns once all have ended. Those still running after `patience` are killed.
  void wait(std::optional<std::chrono::milliseconds> patience);

 private:
  /// Runs a rank to its end. Returns what went wrong, if anything did.
  std::string run(int rank, const EnvironmentVariables& variables);

  std::mutex mutex_;
  std::condition_variable changed_;
  int unfinished_ = 0;
  bool killing_ = false;
  std::set<pid_t> running_;
};

}  // namespace levin::internal
