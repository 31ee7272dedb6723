#include <levin/callbacks/model_checkpoint.h>
#include <levin/core/seed.h>
#include <levin/plugins/io/state_file.h>
#include <levin/trainer/trainer.h>

#include "resumable_job.h"
#include "support/checks.h"
#include "support/grouped_digits.h"
#include "support/messages.h"
#include "support/resumable.h"
#include "support/scripted.h"
#include "support/temp_dir.h"

#include <csignal>

namespace levin::testing {
namespace {

struct EarlierRuns {
  TempDir dir;
  CapturedMessages messages;
  DataLoader data = regression_data(3);
  std::filesystem::path first = dir / "levin_logs/version_0";

  Trainer trainer(TrainerOptions options = {}) const {
    options.default_root_dir = dir.path();
    options.log_every_n_steps = 1;
    options.max_epochs = options.max_epochs.value_or(1);
    return Trainer(std::move(options));
  }

  // Returns its metrics.csv.
  std::string complete_run(TrainerOptions options = {}) {
    Regressor model;
    Trainer fitter = trainer(std::move(options));
    fitter.fit(model, data);
    fitter.test(model, data);
    return read_file(first / "metrics.csv");
  }
};

TEST_CASE_METHOD(EarlierRuns, "A resume that fails leaves the earlier run's log whole") {
  const std::string log = complete_run();
  OneWeight other;
  CHECK_THROWS_AS(trainer({.ckpt_path = "last"}).fit(other, data), CheckpointError);
  CHECK(read_file(first / "metrics.csv") == log);
}

TEST_CASE_METHOD(EarlierRuns, "A fit after evaluating an earlier run's checkpoint gets a folder of its own") {
  complete_run();
  Regressor model;
  Trainer second = trainer();
  second.validate(model, data, {.ckpt_path = "best"});
  second.fit(model, data);
  CHECK(second.log_dir().filename() == "version_1");
}

TEST_CASE_METHOD(EarlierRuns, "After a fit that saved nothing, best is not another run's file") {
  complete_run();
  Regressor model;
  Trainer second = trainer({.enable_checkpointing = false});
  second.fit(model, data);
  CHECK_ERROR(second.test(model, data, {.ckpt_path = "best"}), CheckpointError,
              Has("no checkpoint has been saved"));
}

TEST_CASE_METHOD(EarlierRuns, "A resume from a dirpath continues its own log folder, and no namesake") {
  const auto saver = [&] { return model_checkpoint({.dirpath = dir / "saved"}); };
  complete_run({.callbacks = {saver()}});
  const bool namesake = GENERATE(false, true);
  if (namesake) {
    std::filesystem::remove_all(first);
    complete_run();
  }
  Regressor model;
  Trainer second = trainer({.callbacks = {saver()}, .ckpt_path = "last", .max_epochs = 2});
  second.fit(model, data);
  CHECK(second.log_dir().filename() == (namesake ? "version_1" : "version_0"));
  CHECK_THAT(read_file(second.log_dir() / "config.yaml"), Has("max_epochs: 2"));
}

TEST_CASE_METHOD(EarlierRuns,
                 "The ckpt_path option is left out by fast_dev_run, and by an evaluation with a warning") {
  complete_run();
  Regressor model;
  Trainer brief = trainer({.ckpt_path = "last", .fast_dev_run = 1});
  brief.validate(model, data);
  CHECK_THAT(messages.text, Has("pass it to that call"));
  brief.fit(model, data);
  CHECK(brief.global_step() == 1);
}

TEST_CASE_METHOD(EarlierRuns, "With two savers, last.ckpt resumes and knows both rankings") {
  const bool weights_only = GENERATE(false, true);
  const auto ranked = model_checkpoint({.every_n_train_steps = 1,
                                        .filename = "best-{step}",
                                        .monitor = "train_loss",
                                        .save_last = weights_only,
                                        .save_weights_only = weights_only});
  const auto keeper = model_checkpoint();
  complete_run({.callbacks = {keeper, ranked}});
  const State last = load_state(first / "checkpoints/last.ckpt");
  CHECK(last.contains("optimizer_states"));
  CHECK(last["callbacks"][ranked->state_key()] == ranked->state_dict());
  CHECK(ranked->last_model_path().empty());
}

TEST_CASE_METHOD(EarlierRuns,
                 "A signal saves without save_last too, and that file does not hide later ones") {
  const auto fit = [&](int64_t epochs, int64_t interrupted_at) {
    Scripted model;
    model.in_training = [&](const Batch&, int64_t) {
      if (model.context().global_step() == interrupted_at) std::raise(SIGTERM);
    };
    trainer(
        {.callbacks = {model_checkpoint({.save_last = false})}, .ckpt_path = "last", .max_epochs = epochs})
        .fit(model, numbers({1, 1, 1}));
  };
  fit(2, 0);
  CHECK(load_state(first / "checkpoints/last.ckpt")["global_step"].as_int() == 1);
  std::filesystem::last_write_time(first / "checkpoints/last.ckpt",
                                   std::filesystem::file_time_type::clock::now() - std::chrono::minutes(1));
  fit(2, -1);
  fit(3, -1);
  CHECK_THAT(messages.text, Has("epoch 2, step 6"));
}

TEST_CASE_METHOD(EarlierRuns, "A fit after a refused resume leaves the earlier run alone") {
  Regressor earlier;
  trainer().fit(earlier, data);
  const std::string saved = read_file(first / "checkpoints/last.ckpt");
  Resumable changed;
  Trainer later = trainer();
  CHECK_ERROR(later.fit(changed, noisy_data(8), {.ckpt_path = "last"}), CheckpointError, Has("Missing"));
  later.fit(changed, noisy_data(8));
  CHECK(later.log_dir().filename() == "version_1");
  CHECK(read_file(first / "checkpoints/last.ckpt") == saved);
}

TEST_CASE_METHOD(EarlierRuns, "A resume from the wrong file costs the Trainer none of its training") {
  Trainer stopped = trainer();
  Resumable model;
  const DataLoader noisy = noisy_data(12);
  seed_everything(1);
  stopped.fit(model, noisy, {.max_steps = 2});
  stopped.save_checkpoint(model, dir / "weights.ckpt", {.weights_only = true});
  OneWeight other;
  stopped.save_checkpoint(other, dir / "other.ckpt");
  for (const char* name : {"missing.ckpt", "weights.ckpt", "other.ckpt"})
    CHECK_ERROR(stopped.fit(model, noisy, {.ckpt_path = dir / name}), CheckpointError, Has(name));
  const Metrics metrics = stopped.fit(model, noisy).metrics;

  Resumable unbroken;
  Trainer untroubled = trainer();
  seed_everything(1);
  untroubled.fit(unbroken, noisy, {.max_steps = 2});
  CHECK(metrics["train_loss_epoch"] == untroubled.fit(unbroken, noisy).metrics["train_loss_epoch"]);
  CHECK(same_weights(model, unbroken));
}

TEST_CASE_METHOD(EarlierRuns, "Folders and files are named alike in any locale") {
  const GroupedDigits locale;
  std::filesystem::create_directories(dir / "levin_logs/version_999");
  first = dir / "levin_logs/version_1000";
  complete_run();
  Regressor model;
  Trainer second = trainer({.ckpt_path = "last", .max_epochs = 2});
  second.fit(model, data);
  CHECK(second.log_dir() == first);
  CHECK(files_below(first / "checkpoints") == std::vector<std::string>{"epoch=1-step=6.ckpt", "last.ckpt"});
}

TEST_CASE("A job is refused the folder of one that still runs, and gets that of one that was killed") {
  const ResumableJob job(GENERATE(1, 2), {"--every=2"});
  {
    Process live("resumable_fit", job.with({"--wait_at=3"}));
    job.waiting_ranks(live);
    const ProcessResult second = run_program("resumable_fit", job.with({}));
    CHECK(second.exit_code == 1);
    CHECK_THAT(second.output, Has("Another run is still writing to") && Has("version_0") && Has("ckpt_path"));
    CHECK(job.saved_step() == 2);
    live.signal_all(SIGKILL);
    live.wait();
  }
  job.finish_and_compare();
  CHECK_FALSE(std::filesystem::exists(job.folder / "levin_logs/version_1"));
}

TEST_CASE_METHOD(EarlierRuns, "Two Trainers of one process share no folder while both run") {
  const auto saver = [&] { return model_checkpoint({.dirpath = dir / "saved"}); };
  const DataLoader ones = numbers({1, 1});
  Scripted model;
  Scripted other;
  std::filesystem::path evaluated_in;
  model.at_epoch_start = [&] {
    if (model.context().current_epoch() != 1) return;
    CHECK_MISCONFIGURED(trainer({.callbacks = {saver()}, .logger = false}).fit(other, ones),
                        Has("still writing to") && Has("dirpath"));
    CHECK_MISCONFIGURED(trainer({.callbacks = {saver()}, .ckpt_path = "last"}).fit(other, ones),
                        Has("still writing to"));
    Trainer evaluator = trainer({.callbacks = {saver()}});
    evaluator.validate(other, ones, {.ckpt_path = "last"});
    evaluated_in = evaluator.log_dir();
  };
  Trainer live = trainer({.callbacks = {saver()}, .max_epochs = 2});
  live.fit(model, ones);
  CHECK(other.value() == -2);
  CHECK(evaluated_in != first);

  Trainer later = trainer({.callbacks = {saver()}, .ckpt_path = "last", .max_epochs = 3});
  later.fit(other, ones);
  CHECK(later.log_dir() == first);
  CHECK(files_below(dir / "saved") == std::vector<std::string>{"epoch=2-step=6.ckpt", "last.ckpt"});
}

}  // namespace
}  // namespace levin::testing
