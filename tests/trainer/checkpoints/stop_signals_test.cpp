#include <levin/trainer/internal/process/signals.h>

#include "resumable_job.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace levin::testing {
namespace {

// Sends `signal` while the job is in its fourth step: to the last rank, or as a terminal would.
std::string interrupt_job(const ResumableJob& job, int signal, bool to_all) {
  Process process("resumable_fit", job.with({"--wait_at=3"}));
  const pid_t last_rank = job.waiting_ranks(process).back();
  to_all ? process.signal_all(signal) : static_cast<void>(kill(last_rank, signal));
  write_file(job.folder / "go", "");
  const std::string output = process.wait().output;
  for (int rank = 0; rank < job.ranks; ++rank)
    CHECK_THAT(output, Has(c10::str("rank ", rank, " stopped at step 4")));
  CHECK(job.saved_step() == 4);
  return output;
}

TEST_CASE("A signal finishes the step, saves, and stops all ranks together") {
  const auto [ranks, signal] =
      GENERATE(table<int, int>({{1, SIGINT}, {1, SIGTERM}, {2, SIGINT}, {3, SIGTERM}}));
  CAPTURE(ranks, signal);
  const ResumableJob job(ranks);
  CHECK_THAT(interrupt_job(job, signal, signal == SIGINT), Has(signal == SIGINT ? "SIGINT" : "SIGTERM"));
  job.finish_and_compare();
}

void put_under_slurm(ResumableJob& job) {
  const auto mock = job.folder / "bin/scontrol";
  std::filesystem::create_directory(mock.parent_path());
  write_file(mock,
             "#!/bin/sh\ntest -f levin_logs/version_0/checkpoints/last.ckpt && echo \"$@\" >> requeued\n");
  std::filesystem::permissions(mock, std::filesystem::perms::owner_all);
  // The mock is the only program on the path, so no real scontrol can be reached.
  job.variables = {{"PATH", mock.parent_path()}, {"SLURM_JOB_ID", "77"},          {"SLURM_LOCALID", "0"},
                   {"SLURM_NODEID", "0"},        {"SLURM_NODELIST", "localhost"}, {"SLURM_NTASKS", "1"},
                   {"SLURM_PROCID", "0"},        {"SLURM_STEP_ID", "0"}};
}

TEST_CASE("Under SLURM, SIGUSR1 requeues the job once its checkpoint is there") {
  ResumableJob job(1);
  put_under_slurm(job);
  SECTION("from srun") {}
  SECTION("from a batch script without srun") { job.variables.erase("SLURM_STEP_ID"); }
  interrupt_job(job, SIGUSR1, /*to_all=*/false);
  REQUIRE(std::filesystem::exists(job.folder / "requeued"));
  job.finish_and_compare();
  CHECK(read_file(job.folder / "requeued") == "requeue 77\n");
}

TEST_CASE("A job that has saved nothing is not requeued, to start over for ever") {
  ResumableJob job(1, {"--enable_checkpointing=false"});
  put_under_slurm(job);
  Process process("resumable_fit", job.with({"--wait_at=3"}));
  kill(job.waiting_ranks(process).back(), SIGUSR1);
  write_file(job.folder / "go", "");
  CHECK_THAT(process.wait().output, Has("is not requeued") && !Has("scontrol"));
}

TEST_CASE("A second Ctrl-C ends the run at once") {
  const ResumableJob job(GENERATE(1, 2));
  Process process("resumable_fit", job.with({"--wait_at=3"}));
  job.waiting_ranks(process);
  process.signal_all(SIGINT);
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  CHECK(std::ssize(process.processes()) == job.ranks);
  process.signal_all(SIGINT);
  CHECK(process.wait().exit_code == 128 + SIGINT);
}

TEST_CASE("A signal that is repeated a second later ends a run that is stuck, and an echo does not") {
  const ResumableJob job(GENERATE(1, 2));
  Process process("resumable_fit", job.with({"--wait_at=3"}));
  job.waiting_ranks(process);
  for (const int signal : {SIGINT, SIGTERM}) {
    process.signal_all(signal);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    process.signal_all(signal);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  REQUIRE(std::ssize(process.processes()) == job.ranks);
  process.signal_all(SIGTERM);
  CHECK(process.wait().exit_code == 128 + SIGTERM);
}

TEST_CASE("A repeated signal lets a save finish, also one in the background") {
  const ResumableJob job(1, {"--every=2"});
  const bool in_background = GENERATE(false, true);
  // A background save leaves the run to get stuck in its next step.
  Process process("resumable_fit",
                  in_background ? job.with({"--wait_writing_at=2", "--async_checkpointing", "--wait_at=2"})
                                : job.with({"--wait_writing_at=2"}));
  process.wait_for_output("the save waits");
  process.signal(SIGTERM);
  std::this_thread::sleep_for(std::chrono::milliseconds(1200));
  process.signal(SIGTERM);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  write_file(job.folder / "go", "");
  CHECK(process.wait().exit_code == 0);
  CHECK(job.saved_step() >= 2);
}

std::atomic<int> host_calls = 0;
void count_host_call(int /*number*/) { ++host_calls; }

/// Gives SIGTERM the host's `handler` while it lives.
struct HostHandler {
  explicit HostHandler(void (*handler)(int)) {
    sigaction(SIGTERM, nullptr, &before);
    std::signal(SIGTERM, handler);
    host_calls = 0;
  }
  ~HostHandler() { sigaction(SIGTERM, &before, nullptr); }
  struct sigaction before = {};
};

TEST_CASE("The host's handler gets a signal once the run has stopped for it") {
  const HostHandler host(count_host_call);
  {
    const internal::SignalWatch watch;
    std::raise(SIGTERM);
    CHECK(watch.received() == SIGTERM);
    CHECK(host_calls == 0);
  }
  CHECK(host_calls == 1);
  {
    const internal::SignalWatch undisturbed;
  }
  CHECK(host_calls == 1);
}

TEST_CASE("A handler that the host installs during a run stays, and the one that it replaced is harmless") {
  const HostHandler host(count_host_call);
  void (*levins)(int) = nullptr;
  {
    const internal::SignalWatch watch;
    levins = std::signal(SIGTERM, [](int) { host_calls += 10; });
  }
  std::raise(SIGTERM);
  CHECK(host_calls == 10);
  std::signal(SIGTERM, levins);
  std::raise(SIGTERM);
  CHECK(host_calls == 11);
}

TEST_CASE("A child that is forked during a run takes signals as the host would") {
  const bool handled = GENERATE(false, true);
  const HostHandler host(handled ? +[](int) { std::_Exit(7); } : SIG_DFL);
  const internal::SignalWatch watch;
  const pid_t child = fork();
  if (child == 0) {
    std::raise(SIGTERM);
    std::_Exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((handled ? WEXITSTATUS(status) == 7 : WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM));
  CHECK(watch.received() == 0);
}

}  // namespace
}  // namespace levin::testing
