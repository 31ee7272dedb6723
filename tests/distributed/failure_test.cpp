#include <levin/plugins/training_type/internal/control/watchdog.h>

#include "job.h"

#include <csignal>
#include <future>

namespace levin::testing {
namespace {

/// Waits for the end, which must follow the fourth step within 10 s. `wait` also sees to it that no process
/// survives.
ProcessResult end_after_mishap(const ProcessOptions& options) {
  Process process("ddp_job", options);
  process.wait_for_output("is training");
  const auto mishap = std::chrono::steady_clock::now();
  ProcessResult result = process.wait();
  CHECK(std::chrono::steady_clock::now() - mishap < std::chrono::seconds(10));
  return result;
}

TEST_CASE("a rank that throws, dies or exits ends all ranks, with its message") {
  const std::string backend = GENERATE("default", "gloo");
  CAPTURE(backend);
  const auto end_of = [&](const std::string& fate) {
    return end_after_mishap(job(fate + " --num_processes 3", {{"BACKEND", backend}}));
  };
  check_failure(end_of("throw"), Has("Rank 1 failed: sample 17 is bad") && !Has("finished"));
  check_failure(end_of("die"), Has("Rank 1 was ended by signal 9") && !Has("finished"));
  check_failure(end_of("exit"), Has("Rank 1 has exited") && !Has("finished"));
}

TEST_CASE("rank zero's exception ends the other ranks") {
  check_failure(end_after_mishap(job("throw-on-zero --num_processes 2")),
                Has("Rank 0 failed: rank zero's data is bad"));
}

TEST_CASE("a failure ends a rank that is busy elsewhere, and one that swallows the exception") {
  const std::string fate = GENERATE("throw-unheard", "throw-swallowed");
  check_failure(end_after_mishap(job(fate + " --num_processes 2")), Has("Rank 1 failed: sample 17 is bad"));
}

TEST_CASE("a rank's failure outside any run is the job's") {
  check_failure(run_program("ddp_job", job("absent --num_processes 2")), Has("Rank 1 exited with code 3"));
  check_failure(run_program("ddp_job", job("fail-after --num_processes 2")),
                Has("the report cannot be written"));
}

TEST_CASE("no rank survives the one that started it, whether or not they have met") {
  const auto [fate, sign] =
      GENERATE(std::pair("late", "rank 1 is late"), std::pair("stall", "rank 1 is training"));
  Process process("ddp_job", job(std::string(fate) + " --num_processes 2"));
  process.wait_for_output(sign);
  process.signal(SIGKILL);
  CHECK(process.wait().exit_code == 128 + SIGKILL);
}

TEST_CASE("ranks from a launcher end when one of them is killed") {
  const int victim = GENERATE(0, 1);
  const TempDir folder;
  const std::string port = free_port();
  Process first("ddp_job", job("none --max_steps 100000000", plain_rank(0, 2, port), folder.path()));
  Process second("ddp_job", job("none --max_steps 100000000", plain_rank(1, 2, port), folder.path()));
  second.wait_for_output("is training");
  (victim == 0 ? first : second).signal(SIGKILL);
  check_failure((victim == 0 ? second : first).wait(), Has(c10::str("Rank ", victim, " is lost")));
}

TEST_CASE("an exchange times out, naming the rank that is missing") {
  const std::string backend = GENERATE("default", "gloo");
  check_failure(
      run_program("ddp_job", job("stall --num_processes 3 --distributed_timeout 6", {{"BACKEND", backend}})),
      Has("waited 6 s in vain for rank 1."));
}

TEST_CASE("the rendezvous times out, naming the ranks that are missing") {
  const std::string port = free_port();
  check_failure(run_program("ddp_job", job("none --distributed_timeout 1", plain_rank(0, 3, port))),
                Has("in vain for ranks 1, 2."));
  check_failure(run_program("ddp_job", job("none --distributed_timeout 1", plain_rank(1, 3, port))),
                Has("in vain for rank 0 at 127.0.0.1:" + port));
}

TEST_CASE("ranks that disagree about the group are told so") {
  const std::string port = free_port();
  Process first("ddp_job", job("none", plain_rank(0, 2, port)));
  Process second("ddp_job", job("none", plain_rank(1, 3, port)));
  for (Process* process : {&first, &second})
    check_failure(process->wait(), Has("expects a group of 3 ranks, but rank 0 one of 2"));
}

TEST_CASE("a rank that alone exchanges or saves in a fit is told so at once") {
  const JobVariables backend{{"BACKEND", GENERATE("default", "gloo")}};
  check_failure(end_after_mishap(job("stray --num_processes 3", backend)),
                Has("ranks 0, 2 are in a training step's exchange of gradients; rank 1 is in all_reduce of "
                    "Float[5] by mean. Every rank must"));
  check_failure(end_after_mishap(job("save-on-zero --num_processes 2", backend)),
                Has("rank 0 is in save_checkpoint") && Has("Every rank must") && !Has("finished"));
}

TEST_CASE("ranks that make different calls get an error that names each, and no result") {
  const auto end_of = [](const std::string& calls, const char* backend) {
    ProcessResult result =
        end_after_mishap(job("calls:" + calls + " --num_processes 3", {{"BACKEND", backend}}));
    CHECK_THAT(result.output, !Has("finished"));
    return result;
  };
  check_failure(
      end_of("mean,max,scatter", "gloo"),
      Has("rank 0 is in all_reduce of Float[6] by mean; rank 1 is in all_reduce of Double[2, 30] by "
          "max; rank 2 is in reduce_scatter of Float[6] by mean."));
  check_failure(end_of("gather,gather_state,broadcast_state", "gloo"),
                Has("rank 0 is in all_gather; rank 1 is in all_gather_state; rank 2 is in broadcast_state "
                    "from rank 0."));
  check_failure(end_of("join,barrier,broadcast", "default"),
                Has("rank 0 is in all_gather_into_tensor of Float[6]; rank 1 is in barrier; rank 2 is in "
                    "broadcast from rank 1."));
  check_failure(run_program("ddp_job", job("calls:barrier,nothing --num_processes 2")),
                Has("Rank 1 has exited") && Has("Rank 0 is in barrier."));
}

TEST_CASE("a library's call that does not return loses the group at the timeout") {
  // A Watchdog's threads last as long as the process.
  static auto* const reason = new std::promise<std::string>;
  static auto* const watchdog = new internal::Watchdog(
      0, 2, internal::Socket::listen({.host = "127.0.0.1"}), std::chrono::milliseconds(100),
      [](const std::string& why) { reason->set_value(why); });
  std::future<std::string> lost = reason->get_future();
  {
    const auto ended_in_time = watchdog->limit_blocking_call();
  }
  CHECK(lost.wait_for(std::chrono::milliseconds(700)) == std::future_status::timeout);
  const auto blocked = watchdog->limit_blocking_call();
  REQUIRE(lost.wait_for(std::chrono::seconds(30)) == std::future_status::ready);
  CHECK_THAT(lost.get(), Has("0.1 s in vain for NCCL or Gloo") && Has("distributed_timeout"));
}

TEST_CASE("a lone skip under sync_batchnorm is an error, not a hang") {
  const auto [fate, backend] = GENERATE(std::pair("skip-early", "default"), std::pair("skip-late", "gloo"));
  check_failure(end_after_mishap(
                    job(std::string(fate) + " --num_processes 2 --sync_batchnorm", {{"BACKEND", backend}})),
                Has("Rank 1 returned no loss") && Has("sync_batchnorm"));
}

}  // namespace
}  // namespace levin::testing
