#include <levin/callbacks/internal/checkpoint_filename.h>
#include <levin/callbacks/lambda_callback.h>
#include <levin/callbacks/model_checkpoint.h>
#include <levin/plugins/io/state_file.h>
#include <levin/plugins/io/torch_checkpoint_io.h>
#include <levin/trainer/trainer.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/resumable.h"
#include "support/temp_dir.h"

namespace levin::testing {
namespace {

using SavedNames = std::vector<std::string>;

/// Each step lowers the weight by 1. A validation logs the "score" that is listed for its step.
struct ScriptedScores : OneWeight {
  void validation_step(const Batch& /*batch*/, int64_t /*batch_idx*/) override {
    const auto found = scores.find(context().global_step());
    log("score", found == scores.end() ? 100.0 : found->second);
  }
  std::map<int64_t, double> scores;
};

/// Calls `action` after the batch that ends in `step`.
std::shared_ptr<Callback> after_step(int64_t step, const std::function<void(Context&)>& action) {
  return lambda_callback(
      {.on_train_batch_end = [=](Context& context, const torch::Tensor&, const Batch&, int64_t) {
        if (context.global_step() == step) action(context);
      }});
}

/// Fits epochs of two steps.
struct SavingRun {
  std::shared_ptr<ModelCheckpoint> fit(ModelCheckpointOptions saving, TrainerOptions options) {
    if (saving.dirpath.empty()) saving.dirpath = folder;
    auto saver = model_checkpoint(std::move(saving));
    options.callbacks.push_back(saver);
    fit_with(std::move(options));
    return saver;
  }

  void fit_with(TrainerOptions options) {
    options.accelerator = "cpu";
    options.default_root_dir = root.path();
    options.enable_model_summary = options.enable_progress_bar = options.logger = false;
    ScriptedScores model;
    model.scores = scores;
    if (prepare) prepare(model);
    Trainer(std::move(options)).fit(model, numbers({1, 1}), numbers({0}));
  }

  SavedNames files() const { return files_below(folder); }
  int64_t step_of(const std::string& name) const {
    return -load_state(folder / name)["state_dict"]["weight"].as_int();
  }

  std::function<void(ScriptedScores&)> prepare;
  CapturedMessages messages;
  TempDir root;
  std::filesystem::path folder = std::filesystem::canonical(root.path()) / "saved";
  std::map<int64_t, double> scores = {{2, 3}, {4, 1}, {6, 4}, {8, 2}};
};

TEST_CASE_METHOD(SavingRun, "By default the newest epoch and last.ckpt are kept in the log folder") {
  folder = root / "levin_logs/version_0/checkpoints";
  fit_with({.max_epochs = 3});
  CHECK(files() == SavedNames{"epoch=2-step=6.ckpt", "last.ckpt"});
  fit_with({.ckpt_path = "last", .max_steps = 7});
  CHECK(files() == SavedNames{"epoch=3-step=7.ckpt", "last.ckpt"});
  fit_with({.fast_dev_run = 1});
  fit_with({.enable_checkpointing = false, .max_epochs = 1});
  CHECK_FALSE(std::filesystem::exists(root / "levin_logs/version_1"));
}

TEST_CASE_METHOD(SavingRun, "The best k are kept, and each file's own state is right") {
  const auto saver = fit({.filename = "{score:.0f}", .monitor = "score", .save_top_k = 2}, {.max_epochs = 4});
  CHECK(files() == SavedNames{"last.ckpt", "score=1.ckpt", "score=2.ckpt"});
  CHECK(saver->best_k_models() ==
        ModelCheckpoint::Ranking{{folder / "score=1.ckpt", 1}, {folder / "score=2.ckpt", 2}});
  const State inside = load_state(folder / "score=1.ckpt")["callbacks"][saver->state_key()];
  CHECK(inside["best_model_path"] == (folder / "score=1.ckpt").string());
  CHECK(inside["best_model_score"].as_double() == 1);
  CHECK(inside["kth_best_model_path"] == (folder / "score=3.ckpt").string());
}

TEST_CASE_METHOD(SavingRun, "Ties and NaN never displace a file") {
  const double nan = std::nan("");
  scores = {{2, nan}, {4, 5}, {6, 5}, {8, nan}};
  const auto saver =
      fit({.filename = "best", .mode = GENERATE("min", "max"), .monitor = "score"}, {.max_epochs = 4});
  CHECK(files() == SavedNames{"best.ckpt", "last.ckpt"});
  CHECK(step_of("best.ckpt") == 4);
  CHECK(step_of("last.ckpt") == 8);
}

TEST_CASE_METHOD(SavingRun, "Each trigger saves when it should") {
  const auto steps_saved = [&](ModelCheckpointOptions saving, TrainerOptions options = {}) {
    std::filesystem::remove_all(folder);
    saving.auto_insert_metric_name = false;
    saving.filename = "{step}";
    saving.save_top_k = -1;
    options.max_steps = 7;
    fit(std::move(saving), std::move(options));
    CHECK(step_of("last.ckpt") == 7);
    std::string steps;
    for (const std::string& name : files())
      steps += name == "last.ckpt" ? "" : name.substr(0, name.find('.'));
    return steps;
  };
  CHECK(steps_saved({}) == "2467");
  CHECK(steps_saved({.every_n_epochs = 3}) == "6");
  CHECK(steps_saved({.every_n_epochs = 0}).empty());
  CHECK(steps_saved({.every_n_train_steps = 3}) == "36");
  CHECK(steps_saved({.every_n_train_steps = 3}, {.accumulate_grad_batches = 2}) == "36");
  CHECK(steps_saved({.every_n_epochs = 2, .every_n_train_steps = 3}) == "3467");
  CHECK(steps_saved({}, {.val_check_interval = 0.5}) == "1234567");
  CHECK(steps_saved({.save_on_train_epoch_end = true}, {.val_check_interval = 0.5}) == "2467");
  CHECK(steps_saved({.save_on_train_epoch_end = false}, {.check_val_every_n_epoch = 2}) == "4");
  CHECK(steps_saved({.train_time_interval = std::chrono::nanoseconds(1)}) == "1234567");
  CHECK(steps_saved({.train_time_interval = std::chrono::hours(1)}).empty());
  // A score belongs to the weights that were validated, so these wait for a validation.
  CHECK(steps_saved({.monitor = "score"}, {.check_val_every_n_epoch = 2}) == "4");
  CHECK(steps_saved({.every_n_train_steps = 3, .monitor = "score"}) == "46");
}

TEST_CASE_METHOD(SavingRun, "The options that leave files or their parts out") {
  SECTION("save_top_k = 0") {
    CHECK(fit({.save_top_k = 0}, {.max_epochs = 2})->best_model_path().empty());
    CHECK(files() == SavedNames{"last.ckpt"});
  }
  SECTION("the newest two, without last.ckpt") {
    CHECK(fit({.filename = "{epoch}", .save_last = false, .save_top_k = 2}, {.max_epochs = 3})
              ->last_model_path()
              .empty());
    CHECK(files() == SavedNames{"epoch=1.ckpt", "epoch=2.ckpt"});
  }
  SECTION("weights only") {
    const State saved =
        load_state(fit({.save_weights_only = true, .verbose = true}, {.max_epochs = 1})->best_model_path());
    CHECK(saved.contains("state_dict"));
    CHECK_FALSE(saved.contains("optimizer_states"));
    CHECK_THAT(messages.text, Has("Epoch 0, step 2: saving"));
  }
}

TEST_CASE_METHOD(SavingRun, "A name that is taken gets a version") {
  fit({.filename = "model"}, {.max_epochs = 1});
  fit({.filename = "model"}, {.max_epochs = 2});
  CHECK_THAT(messages.text, Has("earlier run"));
  CHECK(files() == SavedNames{"last.ckpt", "model-v1.ckpt", "model.ckpt"});
  CHECK(step_of("model.ckpt") == 2);
  fit({.enable_version_counter = false, .filename = "model"}, {.max_epochs = 3});
  CHECK(files().size() == 3);
  CHECK(step_of("model.ckpt") == 6);
}

TEST_CASE_METHOD(SavingRun, "Two callbacks share a folder without pruning each other's files") {
  const auto newest = model_checkpoint({.dirpath = folder});
  const auto best =
      fit({.monitor = "score"},
          {.async_checkpointing = GENERATE(false, true), .callbacks = {newest}, .max_epochs = 4});
  CHECK(files() == SavedNames{"epoch=1-step=4-v1.ckpt", "epoch=3-step=8.ckpt", "last.ckpt"});
  CHECK(step_of(best->best_model_path()) == 4);
}

TEST_CASE_METHOD(SavingRun, "A resumed run goes on with the ranking") {
  fit({.filename = "{step}", .monitor = "score"}, {.max_epochs = 1});
  const auto old_folder = folder;
  SECTION("in a folder that has moved") {
    std::filesystem::rename(old_folder, folder += " moved");
    fit({.filename = "{step}", .monitor = "score"}, {.ckpt_path = "last", .max_epochs = 3});
    CHECK(files() == SavedNames{"last.ckpt", "step=4.ckpt"});
  }
  SECTION("and never removes the file that it resumed from") {
    fit({.filename = "{step}", .monitor = "score"}, {.ckpt_path = folder / "step=2.ckpt", .max_epochs = 3});
    CHECK(files() == SavedNames{"last.ckpt", "step=2.ckpt", "step=4.ckpt"});
  }
  SECTION("but not in another run's folder") {
    save_state("another run's", (folder += " other") / "step=2.ckpt");
    fit({.filename = "{step}", .monitor = "score"}, {.ckpt_path = old_folder / "last.ckpt", .max_epochs = 3});
    CHECK(files() == SavedNames{"last.ckpt", "step=2.ckpt", "step=4.ckpt"});
    CHECK(files_below(old_folder) == SavedNames{"last.ckpt", "step=2.ckpt"});
  }
}

TEST_CASE_METHOD(SavingRun, "A file that a killed run did not get to prune goes on the resume") {
  struct NeverPrunes : TorchCheckpointIO {
    void remove_checkpoint(const std::filesystem::path& /*path*/) override {
      throw std::runtime_error("killed");
    }
  };
  CHECK_THROWS(fit({.filename = "{step}", .monitor = "score"},
                   {.max_epochs = 3, .plugins = {std::make_shared<NeverPrunes>()}}));
  CHECK(files() == SavedNames{"last.ckpt", "step=2.ckpt", "step=4.ckpt"});
  fit({.filename = "{step}", .monitor = "score"}, {.ckpt_path = "last", .max_epochs = 3});
  CHECK(files() == SavedNames{"last.ckpt", "step=4.ckpt"});
}

/// Fails once, where a kill would leave the ranked file of `step` without its last.ckpt.
struct DiesBeforeLast : TorchCheckpointIO {
  explicit DiesBeforeLast(int64_t fatal_step) : step(fatal_step) {}
  void save_checkpoint(const State& checkpoint, const std::filesystem::path& path) override {
    if (path.filename() == "last.ckpt" && checkpoint["global_step"] == step) throw CheckpointError("killed");
    TorchCheckpointIO::save_checkpoint(checkpoint, path);
  }
  int64_t step;
};

TEST_CASE_METHOD(SavingRun,
                 "A run that dies between a ranked file and last.ckpt ends with the unbroken run's files") {
  const ModelCheckpointOptions saving = GENERATE(
      ModelCheckpointOptions{}, ModelCheckpointOptions{.monitor = "score", .save_top_k = 2},
      ModelCheckpointOptions{.filename = "model", .save_top_k = 2}, ModelCheckpointOptions{.save_top_k = -1});
  fit(saving, {.max_epochs = 4});
  const SavedNames unbroken = files();
  for (const int64_t step : {2, 4, 8}) {
    CAPTURE(saving.filename, saving.monitor, saving.save_top_k, step);
    std::filesystem::remove_all(folder);
    CHECK_THROWS(fit(saving, {.max_epochs = 4, .plugins = {std::make_shared<DiesBeforeLast>(step)}}));
    fit(saving, {.ckpt_path = "last", .max_epochs = 4});
    CHECK(files() == unbroken);
    CHECK(std::distance(std::filesystem::directory_iterator(root.path()), {}) ==
          2);  // `folder` and the logs.
  }
}

TEST_CASE_METHOD(SavingRun, "Files that are newer than last.ckpt go once they are outranked, and no others") {
  const auto keeper = [&] { return model_checkpoint({.dirpath = folder, .save_top_k = 0}); };
  ModelCheckpointOptions saving = {.every_n_train_steps = 1, .filename = "{step}", .save_last = false};
  CHECK_THROWS(fit(
      saving, {.callbacks = {keeper()}, .max_epochs = 4, .plugins = {std::make_shared<DiesBeforeLast>(4)}}));
  save_state("the user's", folder / "mine.ckpt");
  // The resumed run never comes to the name step=4.
  saving.every_n_train_steps = 3;
  fit(saving, {.callbacks = {keeper()}, .ckpt_path = "last", .max_steps = 3});
  CHECK(files() == SavedNames{"last.ckpt", "mine.ckpt", "step=3.ckpt", "step=4.ckpt"});
  fit(saving, {.callbacks = {keeper()}, .ckpt_path = "last", .max_steps = 6});
  CHECK(files() == SavedNames{"last.ckpt", "mine.ckpt", "step=6.ckpt"});
}

TEST_CASE_METHOD(SavingRun,
                 "Keeping every file does not make each one larger, and a resume still knows them all") {
  const ModelCheckpointOptions saving = {.auto_insert_metric_name = false,
                                         .filename = "{step}",
                                         .monitor = GENERATE("", "score"),
                                         .save_top_k = -1};
  scores = {{2, 3}, {210, 200}, {212, 1}, {214, std::nan("")}};
  const auto first = fit(saving, {.max_epochs = 120});
  CHECK(std::filesystem::file_size(folder / "240.ckpt") <
        std::filesystem::file_size(folder / "204.ckpt") + 200);
  ModelCheckpoint::Ranking moved = first->best_k_models();
  std::filesystem::rename(first->dirpath(), folder += " moved");
  for (auto& entry : moved) entry.first = folder / entry.first.filename();
  ModelCheckpoint::Ranking resumed = fit(saving, {.ckpt_path = "last", .max_epochs = 121})->best_k_models();
  CHECK(std::erase_if(resumed, [](const auto& entry) { return entry.first.stem() == "242"; }) == 1);
  CHECK(resumed.size() == 120);
  CHECK(resumed == moved);

  const auto earlier = fit(saving, {.ckpt_path = folder / "220.ckpt", .max_epochs = 111});
  CHECK(earlier->best_k_models().size() == 111);
  CHECK(messages.warnings.empty());
}

TEST_CASE_METHOD(SavingRun, "A run that diverges says so, and neither replaces nor prunes a file") {
  const double value = GENERATE(NAN, INFINITY);
  const bool in_buffer = GENERATE(false, true);
  prepare = [](ScriptedScores& model) { model.register_buffer("running_var", torch::ones({2})); };
  const auto spoil = after_step(3, [&](Context& context) {
    (in_buffer ? context.module().buffers() : context.module().parameters()).front().detach().fill_(value);
  });
  const auto saver = fit({.filename = "{step}", .monitor = GENERATE("", "score")},
                         {.async_checkpointing = in_buffer, .callbacks = {spoil}, .max_epochs = 4});
  CHECK(files() == SavedNames{"last.ckpt", "step=2.ckpt"});
  CHECK(step_of("last.ckpt") == 2);
  CHECK(saver->best_model_path() == folder / "step=2.ckpt");
  CHECK(std::ranges::count_if(messages.warnings, [](const std::string& warning) {
          return warning.find("neither saves nor removes") != std::string::npos;
        }) == 1);
  CHECK_THAT(messages.text,
             Has(in_buffer ? "running_var is not finite at step 4" : "weight is not finite at step 4"));
}

TEST_CASE_METHOD(SavingRun, "Infinities by design are no divergence, and saving goes on after a recovery") {
  prepare = [](ScriptedScores& model) {
    model.register_buffer("late_mask", torch::zeros({2}));
    model.register_buffer("placeholder", torch::full({2}, NAN));
    model.register_parameter("transitions", torch::full({2}, -INFINITY));
  };
  const auto fill = [](int64_t step, float value) {
    return after_step(step,
                      [=](Context& context) { context.module().named_buffers()["late_mask"].fill_(value); });
  };
  fit({.filename = "{step}", .save_top_k = -1},
      {.callbacks = {fill(1, -INFINITY), fill(3, NAN), fill(5, 0)}, .max_epochs = 3});
  CHECK(files() == SavedNames{"last.ckpt", "step=2.ckpt", "step=6.ckpt"});
}

TEST_CASE_METHOD(SavingRun,
                 "Gradients that overflow are a divergence, unless float16 is going to skip them") {
  const bool scaled = GENERATE(false, true);
  ScriptedScores model;
  Trainer(quiet({.accumulate_grad_batches = 2,
                 .default_root_dir = root.path(),
                 .max_epochs = 1,
                 .precision = scaled ? 16 : 32,
                 .val_check_interval = 3}))
      .fit(model, numbers({0, 0, INFINITY, 0}), numbers({0}),
           {.callbacks = std::vector<std::shared_ptr<Callback>>{model_checkpoint({.dirpath = folder})}});
  CHECK(std::filesystem::exists(folder / "last.ckpt") == scaled);
  CHECK((messages.text.find("the gradient of weight is not finite") == std::string::npos) == scaled);
}

TEST_CASE_METHOD(SavingRun, "epoch and step rank files and name them, as counters or as they were logged") {
  const std::string counter = GENERATE("epoch", "step");
  fit({.mode = "max", .monitor = counter, .save_top_k = 2}, {.max_epochs = 3});
  CHECK(files() == SavedNames{"epoch=1-step=4.ckpt", "epoch=2-step=6.ckpt", "last.ckpt"});

  std::filesystem::remove_all(folder);
  const auto logs = lambda_callback({.on_train_epoch_end = [&](Context& context) {
    context.log(counter, 50.5 - static_cast<double>(context.global_step()));
  }});
  const auto saver =
      fit({.filename = "{" + counter + "}", .monitor = counter}, {.callbacks = {logs}, .max_epochs = 3});
  CHECK(saver->best_model_path() == folder / (counter + "=44.ckpt"));
  CHECK(saver->best_model_score() == 44);
}

TEST_CASE_METHOD(SavingRun, "Epochs without a step do not rank one score again") {
  prepare = [](ScriptedScores& model) { model.automatic_optimization = false; };
  fit({.filename = "{epoch}", .monitor = "score", .save_top_k = 3},
      {.check_val_every_n_epoch = 3, .max_epochs = 5});
  CHECK(files() == SavedNames{"epoch=2.ckpt", "last.ckpt"});
}

TEST_CASE_METHOD(SavingRun, "The best is found in a subfolder of a folder that has moved") {
  fit({.filename = "{epoch}/model", .monitor = "score", .save_weights_only = GENERATE(false, true)},
      {.max_epochs = 3});
  std::filesystem::rename(folder, root / "moved");
  ScriptedScores model;
  Trainer({.accelerator = "cpu",
           .callbacks = {model_checkpoint({.dirpath = root / "moved", .monitor = "score"})},
           .enable_progress_bar = false,
           .logger = false})
      .validate(model, numbers({0}), {.ckpt_path = "best"});
  CHECK(model.value() == -4);
}

TEST_CASE_METHOD(SavingRun, "A monitored name that is never logged is an error, once the work is saved") {
  CHECK_MISCONFIGURED(fit({.monitor = "scroe"}, {.check_val_every_n_epoch = 2, .max_epochs = 5}),
                      Has("monitor=\"scroe\"") && Has("Logged so far: score"));
  CHECK(step_of("last.ckpt") == 4);
  fit({.monitor = "score"}, {.max_steps = 1});
  CHECK_THAT(messages.text, Has("monitor=\"score\""));
}

TEST_CASE("File names are filled in as Python would") {
  const auto name = [](const char* pattern, bool insert_names = false) {
    return internal::CheckpointFilename(pattern, insert_names)
        .format({{"epoch", 3}, {"step", 120}, {"loss", 0.125}, {"val/acc", -2}});
  };
  CHECK(name("", true) == "epoch=3-step=120");
  CHECK(name("a-{epoch:03d}-{val/acc:.2f}.ckpt", true) == "a-epoch=003-val_acc=-2.00");
  CHECK(name("{loss} {val/acc} {absent:.2f} {{x}}") == "0.125 -2.0 nan {x}");
  CHECK(name("{loss:.1e} {loss:.1%} {loss:+.3} {val/acc:06.1f} {step:5}") ==
        "1.2e-01 12.5% +0.125 -002.0   120");
  for (const char* bad : {"{epoch", "}", "{}", "{loss:%n}", "{a{b}}", "../up", "/root"}) {
    CHECK_MISCONFIGURED(model_checkpoint({.filename = bad}), Has("filename") && Has(bad));
  }
}

TEST_CASE("ModelCheckpoint refuses options that make no sense") {
  CHECK_MISCONFIGURED(model_checkpoint({.mode = "best"}), Has("mode=\"best\""));
  CHECK_MISCONFIGURED(model_checkpoint({.save_top_k = -2}), Has("save_top_k=-2"));
  CHECK_MISCONFIGURED(model_checkpoint({.every_n_epochs = -1}), Has("every_n_epochs=-1"));
  CHECK_MISCONFIGURED(model_checkpoint({.every_n_train_steps = -1}), Has("every_n_train_steps=-1"));
  CHECK_MISCONFIGURED(model_checkpoint({.train_time_interval = std::chrono::seconds(0)}),
                      Has("train_time_interval"));
}

TEST_CASE_METHOD(SavingRun, "After a save has failed in the background, the best file is one that exists") {
  struct FailsSecondEpoch : TorchCheckpointIO {
    void save_checkpoints(const State& checkpoint, const std::vector<std::filesystem::path>& paths) override {
      if (checkpoint["global_step"] == 4) throw CheckpointError("The disk is full.");
      TorchCheckpointIO::save_checkpoints(checkpoint, paths);
    }
  };
  const auto saver = model_checkpoint({.monitor = "score"});
  const int epochs = GENERATE(2, 3);
  CHECK(saver->dirpath().empty());
  CHECK_ERROR(fit_with({.async_checkpointing = true,
                        .callbacks = {saver},
                        .max_epochs = epochs,
                        .plugins = {std::make_shared<FailsSecondEpoch>()}}),
              CheckpointError, Has("full"));
  CHECK(saver->dirpath() == folder.parent_path() / "levin_logs/version_0/checkpoints");
  CHECK(saver->best_model_path() == saver->dirpath() / "epoch=0-step=2.ckpt");
  CHECK(std::filesystem::exists(saver->best_model_path()));
}

}  // namespace
}  // namespace levin::testing
