// A user's own checkpoint callback: the best k files and last.ckpt, pruning, and an exact resume.
#include <levin/core/callback.h>
#include <levin/core/errors.h>
#include <levin/core/module.h>
#include <levin/core/seed.h>
#include <levin/core/weights.h>
#include <levin/data/tensor_dataset.h>
#include <levin/optim/optimizers.h>
#include <levin/plugins/io/torch_checkpoint_io.h>
#include <levin/trainer/trainer.h>

#include "support.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <array>
#include <map>
#include <set>

namespace extensions {
namespace {

using levin::State;

class BestFew : public levin::Callback {
 public:
  BestFew(std::filesystem::path folder, size_t places) : folder_(std::move(folder)), places_(places) {}

  void on_checkpoint_point(levin::Context& context, const levin::CheckpointPoint& point) override {
    if (!point.epoch_ended && !point.fit_ending) return;
    std::vector<std::filesystem::path> paths;
    std::string dropped;
    if (context.is_metric_current("score")) {
      const std::string name = "step-" + std::to_string(context.global_step()) + ".ckpt";
      ranking_.emplace(context.callback_metrics()["score"], name);
      if (ranking_.size() > places_) dropped = ranking_.extract(std::prev(ranking_.end())).mapped();
      if (dropped != name) paths.push_back(folder_ / name);
    }
    paths.push_back(folder_ / "last.ckpt");
    context.save_checkpoints(paths);
    if (!dropped.empty()) context.remove_checkpoint(folder_ / dropped);
  }

  void on_exception(levin::Context& context, const std::exception_ptr& /*error*/) override {
    saw_failed_save = context.saving_failed();
  }

  State state_dict() const override {
    State scores = State::dict();
    for (const auto& [score, name] : ranking_) scores.set(name, score);
    return scores;
  }

  void load_state_dict(const State& scores) override {
    ranking_.clear();
    for (const State& name : scores.keys()) ranking_.emplace(scores[name].as_double(), name.as_string());
  }

  bool saw_failed_save = false;

 private:
  std::filesystem::path folder_;
  size_t places_;
  std::multimap<double, std::string> ranking_;
};

/// Its weights depend on the order of data, on dropout and on Adam's moments. Its scores are given.
struct ScoredByEpoch : levin::Module {
  torch::Tensor training_step(const levin::Batch& batch, int64_t /*batch_idx*/) override {
    return torch::dropout(batch[0] * weight - 1, 0.5, /*train=*/true).square().mean();
  }
  void validation_step(const levin::Batch& /*batch*/, int64_t /*batch_idx*/) override {
    constexpr std::array<double, 5> kScores = {3, 1, 4, 2, 5};
    log("score", kScores.at(static_cast<size_t>(context().current_epoch())));
  }
  levin::Optimizers configure_optimizers() override { return levin::optim::adam(parameters(), {.lr = 0.1}); }

  torch::Tensor weight = register_parameter("weight", torch::zeros({4}));
};

/// Fits five epochs of three steps, and returns the weights.
State fit_with_saver(const std::shared_ptr<BestFew>& saver, levin::TrainerOptions options) {
  options.accelerator = "cpu";
  options.callbacks = {saver};
  options.max_epochs = 5;
  const auto rows =
      std::make_shared<levin::TensorDataset>(std::vector{torch::arange(24.0).sin().view({6, 4})});
  ScoredByEpoch model;
  levin::Trainer(quiet(std::move(options)))
      .fit(model, levin::DataLoader(rows, {.batch_size = 2, .shuffle = true}),
           levin::DataLoader(rows, {.batch_size = 6}));
  return levin::state_dict(model);
}

std::set<std::string> checkpoint_names(const TempDir& folder) {
  std::set<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(folder.path()))
    names.insert(file.path().filename());
  return names;
}

TEST_CASE("A user's checkpoint callback keeps the best files, and its run resumes exactly") {
  const std::set<std::string> kept = {"last.ckpt", "step-12.ckpt", "step-6.ckpt"};
  const bool in_background = GENERATE(false, true);
  const TempDir unbroken;
  levin::seed_everything(1);
  const State weights =
      fit_with_saver(std::make_shared<BestFew>(unbroken.path(), 2), {.async_checkpointing = in_background});
  CHECK(checkpoint_names(unbroken) == kept);

  // Step 7 lies inside an epoch, where the latest score belongs to older weights.
  const TempDir broken;
  levin::seed_everything(1);
  fit_with_saver(std::make_shared<BestFew>(broken.path(), 2),
                 {.async_checkpointing = in_background, .max_steps = 7});
  CHECK(checkpoint_names(broken) == std::set<std::string>{"last.ckpt", "step-3.ckpt", "step-6.ckpt"});
  levin::seed_everything(2);
  CHECK(fit_with_saver(std::make_shared<BestFew>(broken.path(), 2),
                       {.async_checkpointing = in_background, .ckpt_path = broken / "last.ckpt"}) == weights);
  CHECK(checkpoint_names(broken) == kept);
}

TEST_CASE("A user's checkpoint callback learns of a save that failed in the background, and loses no file") {
  struct FullAtStepSix : levin::TorchCheckpointIO {
    void save_checkpoint(const State& checkpoint, const std::filesystem::path& path) override {
      if (checkpoint["global_step"] == 6) throw levin::CheckpointError("The disk is full.");
      TorchCheckpointIO::save_checkpoint(checkpoint, path);
    }
  };
  const TempDir folder;
  const auto saver = std::make_shared<BestFew>(folder.path(), 1);
  CHECK_THROWS_AS(
      fit_with_saver(saver, {.async_checkpointing = true, .plugins = {std::make_shared<FullAtStepSix>()}}),
      levin::CheckpointError);
  CHECK(saver->saw_failed_save);
  CHECK(checkpoint_names(folder) == std::set<std::string>{"last.ckpt", "step-3.ckpt"});
}

}  // namespace
}  // namespace extensions
