// Each of two ranks compares a shared fit and sweep with its own, made alone on batches twice as large.
#include <levin/callbacks/backbone_finetuning.h>
#include <levin/callbacks/early_stopping.h>
#include <levin/callbacks/model_checkpoint.h>
#include <levin/callbacks/weight_averaging.h>
#include <levin/core/errors.h>
#include <levin/trainer/run_main.h>
#include <levin/trainer/tuner/batch_size_finder.h>
#include <levin/trainer/tuner/lr_finder.h>

#include "callbacks/net.h"
#include "support/temp_dir.h"

#include <torch/nn/utils/convert_parameters.h>

#include <iostream>

namespace {

using levin::testing::Net;

// Only rank zero's value stops improving.
struct Disagreeing : Net {
  torch::Tensor training_step(const levin::Batch& batch, int64_t batch_idx) override {
    log("own", static_cast<double>(-context().global_rank() * context().global_step()));
    return Net::training_step(batch, batch_idx);
  }
};

levin::TrainerOptions options_for(int ranks) {
  return levin::testing::quiet(
      {.callbacks = {levin::backbone_finetuning({.unfreeze_backbone_at_epoch = 1}),
                     levin::weight_averaging({.decay = 0.5}), levin::early_stopping({.monitor = "own"})},
       .detect_cluster = ranks > 1,
       .max_epochs = 9,
       .num_processes = ranks});
}

struct Outcome {
  int rank = 0;
  int64_t steps = 0;
  torch::Tensor weights;
  torch::Tensor losses;
};

Outcome run_on(int ranks) {
  Disagreeing net;
  const levin::DataLoader data = Net::data(6 / ranks);
  const auto sweep =
      levin::lr_find(options_for(ranks), net, data, {.max_lr = 1000, .min_lr = 1e-3, .num_training = 30});
  levin::Trainer trainer(options_for(ranks));
  trainer.fit(net, data);
  return {trainer.global_rank(), trainer.global_step(),
          torch::nn::utils::parameters_to_vector(net.parameters()), torch::tensor(sweep.loss)};
}

// In the second epoch's end, the last rank alone gets a buffer that is not finite.
bool all_ranks_keep_the_finite_file() {
  struct Spoilt : Net {
    void on_train_epoch_end() override {
      if (context().current_epoch() == 1 && context().global_rank() == 1) statistic.fill_(NAN);
    }
    torch::Tensor statistic = register_buffer("statistic", torch::zeros({1}));
  } net;
  const levin::testing::TempDir folder;
  const auto saver = levin::model_checkpoint();
  levin::TrainerOptions options = options_for(2);
  options.callbacks = {saver};
  options.default_root_dir = folder.path();
  options.enable_checkpointing = true;
  levin::Trainer(options).fit(net, Net::data(3), {.max_epochs = 2});
  return saver->best_model_path().filename() == "epoch=0-step=2.ckpt";
}

bool search_is_refused() {
  try {
    Net net;
    levin::scale_batch_size(options_for(2), net, Net::data);
  } catch (const levin::MisconfigurationException& error) {
    return std::string_view(error.what()).find("devices=1") != std::string_view::npos;
  }
  return false;
}

}  // namespace

int main() {
  return levin::run_main([] {
    const Outcome shared = run_on(2);
    const Outcome alone = run_on(1);
    TORCH_CHECK(shared.steps == 8 && alone.steps == 8, "steps: ", shared.steps, " and ", alone.steps);
    TORCH_CHECK(shared.weights.allclose(alone.weights, 0, 1e-12), shared.weights, alone.weights);
    TORCH_CHECK(shared.losses.numel() < 30 && shared.losses.allclose(alone.losses), shared.losses,
                alone.losses);
    TORCH_CHECK(all_ranks_keep_the_finite_file());
    TORCH_CHECK(search_is_refused());
    std::cout << c10::str("rank ", shared.rank, " agrees\n");
  });
}
