#pragma once

#include "support/device_suite/suite.h"

#include <optional>

// How `./run gpu-check` runs its checks: each in processes of its own, so that a crash hides no other.
namespace levin::testing {

struct CheckResult {
  enum class Outcome { passed, failed, skipped };

  std::string name;
  Outcome outcome;
  /// Why it failed or was skipped, in one line.
  std::string note = {};
  /// All that its processes printed.
  std::string output = {};
};

struct CheckCommand {
  /// As `Process` takes it.
  std::string program;
  std::vector<std::string> arguments = {};
};

/// Starts `command`, which must call `run_requested_case`.
CheckResult check_in_own_process(const DeviceCase& device_case, const CheckCommand& command,
                                 int device_count);

/// In a process that `check_in_own_process` started, runs that case and returns the exit code.
std::optional<int> run_requested_case(const std::vector<DeviceCase>& cases, TestedGpus& gpus);

/// These take a command of the ddp suite. The first lets it start its own ranks. The others start two
/// ranks on device 0, which NCCL takes for two hosts; the last kills one, and the other must end.
CheckResult check_ddp_on_all_devices(const CheckCommand& suite);
CheckResult check_two_ranks_on_one_device(const CheckCommand& suite);
CheckResult check_killed_rank(const CheckCommand& suite);

/// A Markdown table, and a count of each outcome.
std::string results_as_table(const std::vector<CheckResult>& results);

}  // namespace levin::testing
