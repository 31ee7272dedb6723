#include <levin/metrics/aggregation.h>
#include <levin/optim/optimizers.h>
#include <levin/trainer/trainer.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/scripted.h"

namespace levin::testing {
namespace {

TEST_CASE("A tensor that is trained but not registered is named at the start") {
  const CapturedMessages messages;
  const torch::Tensor log_alpha = torch::zeros({3}, torch::requires_grad());
  Regressor model;
  model.make_optimizers = [&](Regressor& self) -> Optimizers {
    return {{.optimizer = optim::sgd(self.parameters())},
            {.optimizer = optim::sgd({self.output->bias, log_alpha})}};
  };
  Trainer(quiet({.max_epochs = 2})).fit(model, regression_data(2));
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.warnings[0],
             Has(": tensor 1 of optimizer 1 (shape [3]).") && Has("register_parameter"));
}

TEST_CASE("Layers that train in evaluation mode are named, unless they are frozen") {
  const CapturedMessages messages;
  Regressor model;
  std::string expected;
  SECTION("the module") {
    model.eval();
    expected = "the whole module in evaluation mode";
  }
  SECTION("a layer") {
    model.hidden->eval();
    expected = "with 'hidden' in evaluation mode";
  }
  SECTION("a frozen layer") {
    model.hidden->eval();
    for (torch::Tensor& weight : model.hidden->parameters()) weight.set_requires_grad(false);
  }
  Trainer(quiet({.max_epochs = 2})).fit(model, regression_data(2), regression_data(1));
  CHECK(messages.warnings.size() == (expected.empty() ? 0 : 1));
  CHECK_THAT(messages.text, Has(expected));
}

TEST_CASE("A run that diverges says so once, also without checkpoints") {
  const CapturedMessages messages;
  const bool logs = GENERATE(true, false);
  Scripted model;
  if (logs) model.in_training = [&](const Batch&, int64_t) { model.log("weight", model.weight); };
  Trainer(quiet({.log_every_n_steps = 1, .max_epochs = 2})).fit(model, numbers({1, NAN, 1}));
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.warnings[0],
             Has(logs ? "diverged: at step 3" : "diverged: at step 6") && Has("'weight'"));
}

TEST_CASE("One Metric object serves several names only if they mean the same batches") {
  const CapturedMessages messages;
  const auto mean = metrics::mean_metric();
  Scripted model;
  LogOptions in_validation;
  const auto log_as = [&](const char* name, const Batch& batch, const LogOptions& options) {
    mean->update(batch[0]);
    model.log(name, mean, options);
  };
  model.in_validation = [&](const Batch& batch, int64_t) {
    log_as("val", batch, in_validation);
    model.log("alias", mean, in_validation);
  };
  Trainer trainer(quiet({.max_epochs = 2}));
  const DataLoader ones = numbers({1, 1}), threes = numbers({3, 3});
  SECTION("one loader") { CHECK(trainer.validate(model, ones) == Metrics{{"alias", 1}, {"val", 1}}); }
  SECTION("two loaders") {
    CHECK_MISCONFIGURED(trainer.validate(model, {ones, threes}),
                        Has("/dataloader_idx_0' and as 'val/dataloader_idx_1'"));
  }
  SECTION("two loaders under the same names") {
    in_validation.add_dataloader_idx = false;
    CHECK(trainer.validate(model, {ones, threes}) == Metrics{{"alias", 2}, {"val", 2}});
  }
  SECTION("an epoch of training and validation") {
    model.in_training = [&](const Batch& batch, int64_t) { log_as("train", batch, {.on_epoch = true}); };
    CHECK_MISCONFIGURED(trainer.fit(model, ones, threes), Has("'train' and as 'val'"));
  }
  SECTION("steps of training, and validation") {
    model.in_training = [&](const Batch& batch, int64_t) { log_as("train", batch, {}); };
    trainer.fit(model, ones, threes);
    CHECK(messages.warnings.size() == 1);
  }
}

}  // namespace
}  // namespace levin::testing
