#include "resumable_job.h"

#include <algorithm>
#include <csignal>

namespace levin::testing {
namespace {

bool holds_temporary(const ResumableJob& job) {
  return std::ranges::any_of(files_below(job.checkpoints()),
                             [](const auto& name) { return name.ends_with(".tmp"); });
}

TEST_CASE("A run that is killed at 100 random moments ends with the unbroken run's weights") {
  const ResumableJob job(1, {"--every=1", "--val_check_interval=3"});
  job.run({"--max_steps=1"});
  job.run({"--kills=70"});
  job.run({"--kills=30", "--async_checkpointing=true"});
  const int64_t step = job.saved_step();
  CHECK(step > 50);
  job.finish_and_compare({"--max_steps=" + std::to_string(step + 3)});
  // The two newest and last.ckpt: no temporary, and no file that a kill has kept from being pruned.
  CHECK(files_below(job.checkpoints()).size() == 3);
  CHECK_FALSE(std::filesystem::exists(job.folder / "levin_logs/version_1"));
}

TEST_CASE("A writer that is killed half-way leaves the previous files, and a restart resumes") {
  const ResumableJob job(GENERATE(1, 2, 3), {"--every=2", "--logger=false"});
  CAPTURE(job.ranks);
  CHECK(run_program("resumable_fit", job.with({"--die_writing_at=5"})).exit_code == 128 + SIGKILL);
  CHECK(holds_temporary(job));
  CHECK(job.saved_step() == 4);
  for (const int step : {2, 4}) {
    CHECK(load_state(job.checkpoints() / c10::str("epoch=0-step=", step, ".ckpt"))["global_step"] == step);
  }
  job.finish_and_compare();
  CHECK(files_below(job.checkpoints()) ==
        std::vector<std::string>{"epoch=1-step=10.ckpt", "epoch=1-step=12.ckpt", "last.ckpt"});
}

TEST_CASE("A rank that is killed while rank zero saves ends the job, and a restart resumes") {
  const ResumableJob job(
      2, {"--every=2", GENERATE("--async_checkpointing=false", "--async_checkpointing=true")});
  const ProcessResult result = run_program("resumable_fit", job.with({"--die_saving_at=6"}));
  CHECK(result.exit_code == 1);
  CHECK_THAT(result.output, Has("ank 1"));
  CHECK(job.saved_step() >= 4);
  job.finish_and_compare();
  CHECK_FALSE(holds_temporary(job));
}

}  // namespace
}  // namespace levin::testing
