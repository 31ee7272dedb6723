// The files in fixtures/ were written by programs/released_checkpoints, built against 0.1.0.
#include "common.h"

#include <catch2/generators/catch_generators.hpp>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace released {
namespace {

// `timeout` ends the program's ranks with it.
int exit_code_of_job(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {"timeout", "--signal=KILL", "120", LEVIN_TEST_PROGRAMS_DIR "/released_checkpoints"});
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  pid_t pid = 0;
  REQUIRE(posix_spawnp(&pid, argv[0], nullptr, nullptr, argv.data(), environ) == 0);
  int status = 0;
  REQUIRE(waitpid(pid, &status, 0) == pid);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_CASE("0.1.0: a checkpoint resumes to where the unbroken run ended") {
  const std::string ranks = GENERATE("1", "2");
  const std::string moment = GENERATE("epoch_end", "mid_epoch", "mid_window");
  CAPTURE(ranks, moment);
  const Scratch scratch;
  const std::filesystem::path folder = LEVIN_TESTS_DIR "/released/fixtures/ranks_" + ranks;
  const std::filesystem::path checkpoint = folder / (moment + ".ckpt");
  CHECK(levin::load_state(checkpoint)["levin"]["format_version"] == 1);
  REQUIRE(exit_code_of_job({ranks, scratch.path, checkpoint}) == 0);

  const State expected = levin::load_state(folder / "outcome.pt");
  const State outcome = levin::load_state(scratch.path / "outcome.pt");
  REQUIRE(expected.size() > 0);
  for (const State& name : expected.keys()) {
    const Tensor wanted = expected[name].as_tensor();
    const Tensor got = outcome[name].as_tensor();
    CAPTURE(name, wanted, got);
    CHECK(got.allclose(wanted, 2e-5, 2e-5));
  }
}

}  // namespace
}  // namespace released
