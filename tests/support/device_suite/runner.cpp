#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/training_type/internal/control/socket.h>
#include <levin/trainer/run_main.h>

#include "support/device_suite/runner.h"
#include "support/process.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

namespace levin::testing {
namespace {

using device_checks::expect;
using Outcome = CheckResult::Outcome;

constexpr const char* kCaseVariable = "LEVIN_DEVICE_CASE";
constexpr std::chrono::seconds kSuiteTimeLimit(900);

std::string line_from(const std::string& text, size_t start) {
  return text.substr(start, text.find('\n', start) - start);
}

void expect_exit_code(const ProcessResult& result, int wanted) {
  if (result.exit_code == wanted) return;
  if (result.exit_code > 128)
    throw std::runtime_error(internal::str("Ended by a signal: ", strsignal(result.exit_code - 128)));
  const size_t error = result.output.find("Error: ");
  throw std::runtime_error(error != std::string::npos ? line_from(result.output, error)
                                                      : internal::str("Exit code ", result.exit_code));
}

/// `check` fails by throwing, and fills in the output.
CheckResult result_of_check(const std::string& name, const std::function<void(std::string& output)>& check) {
  CheckResult result = {name, Outcome::passed};
  try {
    check(result.output);
  } catch (const std::exception& error) {
    const std::string message = internal::message_of(error);
    result.outcome = Outcome::failed;
    result.note = line_from(message, 0);
    if (result.output.empty()) result.output = message;
  }
  return result;
}

class RanksOnOneDevice {
 public:
  explicit RanksOnOneDevice(const CheckCommand& suite) : first(start(suite, 0)), second(start(suite, 1)) {}

 private:
  Process start(const CheckCommand& suite, int rank) const {
    return Process(suite.program, {.arguments = suite.arguments,
                                   .directory = folder_.path(),
                                   .time_limit = kSuiteTimeLimit,
                                   .variables = {{"LOCAL_RANK", "0"},
                                                 {"MASTER_ADDR", "127.0.0.1"},
                                                 {"MASTER_PORT", port_},
                                                 {"NCCL_HOSTID", internal::str("levin-check-", rank)},
                                                 {"NCCL_IB_DISABLE", "1"},
                                                 {"NCCL_SOCKET_IFNAME", "lo"},
                                                 {"RANK", internal::str(rank)},
                                                 {"WORLD_SIZE", "2"}}});
  }

  TempDir folder_;
  std::string port_ = internal::str(internal::Socket::listen({.host = "127.0.0.1"}).port());

 public:
  Process first;
  Process second;
};

}  // namespace

CheckResult check_in_own_process(const DeviceCase& device_case, const CheckCommand& command,
                                 int device_count) {
  if (device_case.devices_needed > device_count)
    return {device_case.name, Outcome::skipped, internal::str("Needs ", device_case.devices_needed, " GPUs")};
  return result_of_check(device_case.name, [&](std::string& output) {
    const TempDir folder;
    const ProcessResult result =
        run_program(command.program, {.arguments = command.arguments,
                                      .directory = folder.path(),
                                      .time_limit = std::chrono::seconds(300),
                                      .variables = {{kCaseVariable, device_case.name}}});
    output = result.output;
    expect_exit_code(result, device_case.check_end ? 1 : 0);
    if (device_case.check_end) device_case.check_end(output, folder.path());
  });
}

std::optional<int> run_requested_case(const std::vector<DeviceCase>& cases, TestedGpus& gpus) {
  const char* name = std::getenv(kCaseVariable);
  if (name == nullptr) return std::nullopt;
  return run_main([&] {
    const auto found = std::ranges::find(cases, std::string(name), &DeviceCase::name);
    expect(found != cases.end(), internal::str("there is a case '", name, "'"));
    const MessageRedirect silence([](MessageKind /*kind*/, std::string_view /*text*/) {});
    found->run(gpus);
  });
}

CheckResult check_ddp_on_all_devices(const CheckCommand& suite) {
  return result_of_check("the ddp suite, with a rank on each GPU", [&](std::string& output) {
    const ProcessResult result =
        run_program(suite.program, {.arguments = suite.arguments, .time_limit = kSuiteTimeLimit});
    output = result.output;
    expect_exit_code(result, 0);
  });
}

CheckResult check_two_ranks_on_one_device(const CheckCommand& suite) {
  return result_of_check("the ddp suite, with two ranks on one GPU", [&](std::string& output) {
    RanksOnOneDevice ranks(suite);
    const std::array results = {ranks.first.wait(), ranks.second.wait()};
    output = results[0].output + results[1].output;
    for (const ProcessResult& result : results) expect_exit_code(result, 0);
    expect(output.find("on 2 ranks") != std::string::npos, "the two processes formed one group");
  });
}

CheckResult check_killed_rank(const CheckCommand& suite) {
  return result_of_check("a rank ends when the other on its GPU is killed", [&](std::string& output) {
    RanksOnOneDevice ranks(suite);
    // By the second scenario the ranks have exchanged tensors.
    const auto has_begun_two = [](const std::string& text) {
      return text.find("scenario ") != text.rfind("scenario ");
    };
    ranks.first.wait_for_output("scenario ");
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(120);
    while (!has_begun_two(output = ranks.first.output())) {
      expect(!ranks.first.processes().empty() && std::chrono::steady_clock::now() < deadline,
             "the suite passes its first scenario");
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    ranks.second.signal(SIGKILL);
    const ProcessResult result = ranks.first.wait();
    output = result.output;
    expect_exit_code(result, 1);
    expect(internal::to_lower(output).find("rank 1") != std::string::npos, "the error names rank 1");
  });
}

std::string results_as_table(const std::vector<CheckResult>& results) {
  constexpr std::array kWords = {"passed", "FAILED", "skipped"};
  std::array<int, kWords.size()> counts = {};
  internal::TextStream table;
  table << "| Check | Result | Note |\n|---|---|---|\n";
  for (const CheckResult& result : results) {
    const auto outcome = static_cast<size_t>(result.outcome);
    std::string note = result.note;
    std::ranges::replace(note, '|', '/');
    table << "| " << result.name << " | " << kWords.at(outcome) << " | " << note << " |\n";
    ++counts.at(outcome);
  }
  table << '\n' << counts[0] << " passed, " << counts[1] << " failed, " << counts[2] << " skipped\n";
  return table.str();
}

}  // namespace levin::testing
