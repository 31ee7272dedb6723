#include <levin/core/seed.h>
#include <levin/optim/optimizers.h>
#include <levin/optim/schedulers.h>
#include <levin/plugins/precision/apex_precision.h>
#include <levin/trainer/trainer.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/scripted.h"

#include <torch/torch.h>

namespace levin::testing {
namespace {

std::shared_ptr<torch::optim::Optimizer> stock_optimizer(const std::string& name, Regressor& model) {
  using namespace torch::optim;
  if (name == "sgd") return std::make_shared<SGD>(model.parameters(), SGDOptions(0.05).momentum(0.9));
  if (name == "adam") return std::make_shared<Adam>(model.parameters(), AdamOptions(0.01));
  if (name == "rmsprop") return std::make_shared<RMSprop>(model.parameters(), RMSpropOptions(0.01));
  return std::make_shared<LBFGS>(model.parameters(), LBFGSOptions(0.1).max_iter(4));
}

TEST_CASE("With a LibTorch optimizer, fit gives a hand-written loop's weights to the bit") {
  const std::string name = GENERATE("sgd", "adam", "rmsprop", "lbfgs");
  CAPTURE(name);
  Regressor fitted;
  Regressor by_hand;
  fitted.dropout = by_hand.dropout = 0.2;
  fitted.make_optimizers = [&](Regressor& model) { return stock_optimizer(name, model); };

  seed_everything(3);
  Trainer(quiet({.max_epochs = 3}))
      .fit(fitted, regression_data(22, {.batch_size = 4, .shuffle = true}), regression_data(8));

  seed_everything(3);
  const auto optimizer = stock_optimizer(name, by_hand);
  const DataLoader loader = regression_data(22, {.batch_size = 4, .shuffle = true});
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const Batch& batch : loader) {
      optimizer->step([&] {
        optimizer->zero_grad();
        torch::Tensor loss = by_hand.loss(batch);
        loss.backward();
        return loss;
      });
    }
  }
  CHECK(same_weights(fitted, by_hand));
  CHECK_FALSE(same_weights(fitted, Regressor()));
}

TEST_CASE("A short last window is averaged over what it holds") {
  OneWeight model;
  Trainer trainer(quiet({.accumulate_grad_batches = 4, .max_epochs = 1}));
  SECTION("of known length") {
    trainer.fit(model, numbers({1, 1, 1, 1, 1}));
    CHECK(model.value() == -2);
  }
  SECTION("of unknown length") {
    trainer.fit(model, DataLoader(Counting(6)));
    CHECK(model.value() == -(2.5 + 5.5));
  }
  CHECK(trainer.global_step() == 2);
}

TEST_CASE("Loss weights make micro-batches equal one large batch") {
  Scripted model;
  std::vector<double> weights = {1, 3, 0};
  model.in_training = [&](const Batch&, int64_t index) { model.set_loss_weight(weights[index]); };
  Trainer(quiet({.accumulate_grad_batches = 3, .max_epochs = 1})).fit(model, numbers({4, 0, NAN}));
  CHECK(model.value() == Approx(-1).epsilon(1e-12));
  CHECK_MISCONFIGURED(model.set_loss_weight(-1), Has("set_loss_weight(-1)"));
}

TEST_CASE("A skipped batch adds nothing, and a skipped window moves neither weights nor schedule") {
  struct Skipping : OneWeight {
    torch::Tensor training_step(const Batch& batch, int64_t index) override {
      return batch[0].item<double>() < 0 ? torch::Tensor() : OneWeight::training_step(batch, index);
    }
    Optimizers configure_optimizers() override {
      const auto optimizer = OneWeight::configure_optimizers().configs().front().optimizer;
      return OptimizerConfig{.interval = Interval::step,
                             .optimizer = optimizer,
                             .scheduler = optim::step_lr(optimizer, {.gamma = 0.5, .step_size = 1})};
    }
  } model;
  Trainer(quiet({.accumulate_grad_batches = 2, .max_epochs = 1})).fit(model, numbers({-1, 4, -1, -1, 2, 6}));
  CHECK(model.value() == -(4 + 0.5 * 4));
}

TEST_CASE("Gradients are clipped by norm and by value") {
  struct TwoWeights : Module {
    torch::Tensor weight = register_parameter("weight", torch::zeros(2));
    torch::Tensor training_step(const Batch&, int64_t) override {
      return (weight * torch::tensor({6.F, 8.F})).sum();
    }
    Optimizers configure_optimizers() override {
      return std::make_shared<torch::optim::SGD>(parameters(), 1);
    }
  } model;
  const std::string algorithm = GENERATE("norm", "value");
  Trainer(quiet({.gradient_clip_algorithm = algorithm, .gradient_clip_val = 7, .max_steps = 1}))
      .fit(model, numbers({0}));
  CHECK(model.weight.allclose(algorithm == "norm" ? torch::tensor({-4.2F, -5.6F})
                                                  : torch::tensor({-6.F, -7.F})));
}

struct TwoOptimizers : Module {
  torch::Tensor first = register_parameter("first", torch::zeros({}));
  torch::Tensor second = register_parameter("second", torch::zeros({}));

  Optimizers configure_optimizers() override {
    return {{.optimizer = std::make_shared<torch::optim::SGD>(std::vector{first}, 1)},
            {.optimizer = std::make_shared<torch::optim::SGD>(std::vector{second}, 2)}};
  }
  torch::Tensor training_step(const Batch&, int64_t) override {
    if (automatic_optimization) return first + second;
    for (const ManagedOptimizer& optimizer : optimizers()) {
      toggle_optimizer(optimizer);
      manual_backward(first + second);
      optimizer.step();
      optimizer.zero_grad();
      untoggle_optimizer(optimizer);
    }
    return {};
  }
};

TEST_CASE("With two optimizers and max_steps 10, each steps 10 times") {
  TwoOptimizers model;
  model.automatic_optimization = GENERATE(true, false);
  Trainer trainer(quiet({.max_steps = 10}));
  trainer.fit(model, numbers({0, 0, 0}));
  CHECK(model.first.item<float>() == -10);
  CHECK(model.second.item<float>() == -20);
  CHECK(trainer.global_step() == 10);
  CHECK(model.first.requires_grad());
}

TEST_CASE("Manual optimisation clips true gradients under loss scaling") {
  struct Manual : Module {
    torch::Tensor weight = register_parameter("weight", torch::zeros({}));
    Manual() { automatic_optimization = false; }
    Optimizers configure_optimizers() override {
      return std::make_shared<torch::optim::SGD>(parameters(), 1);
    }
    torch::Tensor training_step(const Batch&, int64_t index) override {
      const ManagedOptimizer optimizer = optimizers().front();
      optimizer.zero_grad();
      manual_backward(weight * (index == 0 ? 10 : 0.5));
      clip_gradients(optimizer, 1);
      optimizer.step();
      return {};
    }
  } model;
  Trainer(quiet({.max_epochs = 1, .precision = GENERATE(16, 32)})).fit(model, numbers({0, 0}));
  CHECK(model.weight.item<float>() == Approx(-1.5));
}

TEST_CASE("Manual LBFGS takes a closure, and equals automatic LBFGS") {
  struct Manual : Regressor {
    torch::Tensor training_step(const Batch& batch, int64_t) override {
      const ManagedOptimizer optimizer = optimizers().front();
      optimizer.step([&] {
        optimizer.zero_grad();
        torch::Tensor value = loss(batch);
        manual_backward(value);
        return value;
      });
      return {};
    }
  } manual;
  manual.automatic_optimization = false;
  Regressor automatic;
  manual.make_optimizers =
      automatic.make_optimizers = [](Regressor& model) { return stock_optimizer("lbfgs", model); };
  Trainer(quiet({.max_epochs = 2})).fit(manual, regression_data(8, {.batch_size = 8}));
  Trainer(quiet({.max_epochs = 2})).fit(automatic, regression_data(8, {.batch_size = 8}));
  CHECK(same_weights(manual, automatic));
}

TEST_CASE("Options that a way of optimising cannot honour are refused") {
  const DataLoader data = regression_data(4);
  TwoOptimizers manual;
  manual.automatic_optimization = false;
  CHECK_MISCONFIGURED(Trainer(quiet({.gradient_clip_val = 1, .max_steps = 1})).fit(manual, data),
                      Has("gradient_clip_val=1") && Has("clip_gradients"));
  CHECK_MISCONFIGURED(Trainer(quiet({.accumulate_grad_batches = 2, .max_steps = 1})).fit(manual, data),
                      Has("accumulate_grad_batches=2"));

  Regressor second_order;
  second_order.make_optimizers = [](Regressor& model) { return stock_optimizer("lbfgs", model); };
  CHECK_MISCONFIGURED(Trainer(quiet({.accumulate_grad_batches = 2, .max_steps = 1})).fit(second_order, data),
                      Has("LBFGS"));
  CHECK_MISCONFIGURED(Trainer(quiet({.max_steps = 1, .precision = 16})).fit(second_order, data),
                      Has("LBFGS"));

  Scripted automatic;
  automatic.in_training = [&](const Batch&, int64_t) { automatic.manual_backward(automatic.weight * 1); };
  CHECK_MISCONFIGURED(Trainer(quiet({.max_steps = 1})).fit(automatic, data),
                      Has("automatic_optimization = false"));
}

struct Scheduled : Scripted {
  std::function<OptimizerConfig(const optim::OptimizerPtr&)> schedule;
  Optimizers configure_optimizers() override {
    return schedule(OneWeight::configure_optimizers().configs().front().optimizer);
  }
};

TEST_CASE("Schedules advance by step or by epoch, at their frequency") {
  const auto [interval, frequency, expected] =
      GENERATE(table<Interval, int64_t, double>({{Interval::step, 1, 1.875},
                                                 {Interval::step, 3, 3.5},
                                                 {Interval::epoch, 1, 3},
                                                 {Interval::epoch, 2, 4}}));
  Scheduled model;
  model.schedule = [&, interval = interval, frequency = frequency](const optim::OptimizerPtr& optimizer) {
    return OptimizerConfig{.frequency = frequency,
                           .interval = interval,
                           .optimizer = optimizer,
                           .scheduler = optim::step_lr(optimizer, {.gamma = 0.5, .step_size = 1})};
  };
  Trainer(quiet({.max_epochs = 2})).fit(model, numbers({1, 1}));
  CHECK(model.value() == -expected);
}

TEST_CASE("A plateau schedule follows its monitor, which must be logged") {
  Scheduled model;
  std::string monitor = "flat";
  model.in_validation = [&](const Batch&, int64_t) { model.log("flat", 1.0); };
  model.schedule = [&](const optim::OptimizerPtr& optimizer) {
    return OptimizerConfig{
        .monitor = monitor,
        .optimizer = optimizer,
        .scheduler = optim::reduce_lr_on_plateau(optimizer, {.factor = 0.5, .patience = 0})};
  };
  const auto fit = [&] { Trainer(quiet({.max_epochs = 4})).fit(model, numbers({1}), numbers({1})); };
  fit();
  CHECK(model.value() == -(1 + 1 + 0.5 + 0.25));
  monitor = "flta";
  CHECK_MISCONFIGURED(fit(), Has("'flta'") && Has("Logged names: flat"));
  monitor = "";
  CHECK_MISCONFIGURED(fit(), Has("without a monitor"));
}

// Two weights from 0, each with its own SGD at rate 1. Their gradients are 3, and 4 times the batch.
struct TwoSlopes : Module {
  torch::Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
    torch::Tensor loss = 3 * first + 4 * second * batch[0].sum().to(torch::kFloat32);
    if (automatic_optimization) return loss;
    const std::vector<ManagedOptimizer> both = optimizers();
    for (const ManagedOptimizer& optimizer : both) optimizer.zero_grad();
    manual_backward(loss);
    clip_global_norm({both[0], both[1]}, 1);
    for (const ManagedOptimizer& optimizer : both) optimizer.step();
    return {};
  }
  Optimizers configure_optimizers() override {
    return {{.optimizer = optim::sgd({first}, {.lr = 1})}, {.optimizer = optim::sgd({second}, {.lr = 1})}};
  }

  torch::Tensor first = register_parameter("first", torch::zeros({}));
  torch::Tensor second = register_parameter("second", torch::zeros({}));
};

TEST_CASE("One norm clips several optimizers, and an overflow in one then skips them all") {
  TwoSlopes model;
  model.automatic_optimization = GENERATE(true, false);
  TrainerOptions options{.max_epochs = 1, .plugins = apex_precision("O1", {.init_scale = 16})};
  if (model.automatic_optimization) {
    options.gradient_clip_algorithm = "global_norm";
    options.gradient_clip_val = 1;
  }
  Trainer(quiet(options)).fit(model, numbers({INFINITY, 1}));
  CHECK(model.first.item<double>() == Approx(-0.6).epsilon(1e-5));
  CHECK(model.second.item<double>() == Approx(-0.8).epsilon(1e-5));
}

TEST_CASE("An exception after an optimizer's step ends the fit only once the batch is finished") {
  struct Failing : TwoSlopes {
    void optimizer_step(Optimizer& optimizer) override {
      Module::optimizer_step(optimizer);
      if (++steps == 1) throw std::runtime_error("after the step");
    }
    void on_train_batch_end(const torch::Tensor& /*loss*/, const Batch& /*batch*/,
                            int64_t /*batch_idx*/) override {
      ++ends;
    }
    int steps = 0;
    int ends = 0;
  } model;
  Trainer trainer(quiet({.max_epochs = 1}));
  CHECK_THROWS_WITH(trainer.fit(model, numbers({1, 1})), "after the step");
  CHECK(trainer.global_step() == 1);
  CHECK(model.ends == 1);
  trainer.fit(model, numbers({1, 1}));
  CHECK(model.first.item<double>() == -6);
  CHECK(model.second.item<double>() == -8);
}

}  // namespace
}  // namespace levin::testing
