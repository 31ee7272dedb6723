// Lion (Chen et al., 2023), written as a user would.
#include <levin/callbacks/learning_rate_monitor.h>
#include <levin/core/logger.h>
#include <levin/core/module.h>
#include <levin/core/weights.h>
#include <levin/data/tensor_dataset.h>
#include <levin/optim/algorithm.h>
#include <levin/optim/fused_optimizer.h>
#include <levin/optim/gradients.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/resize_parameter.h>
#include <levin/optim/schedulers.h>
#include <levin/plugins/precision/master_weights_precision.h>
#include <levin/trainer/trainer.h>

#include "support.h"

#include <torch/torch.h>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace extensions {
namespace {

namespace optim = levin::optim;

struct LionOptions : torch::optim::OptimizerCloneableOptions<LionOptions>, optim::FieldOwner {
  double get_lr() const override { return lr; }
  void set_lr(double value) override { lr = value; }
  optim::Fields fields() override {
    return {{"lr", &lr},
            {"betas", &betas},
            {"weight_decay", &weight_decay},
            {"dead_zone", &dead_zone},
            {"name", &name, optim::Field::Role::optional}};
  }

  double lr = 0.125;
  optim::Betas betas = {0.9, 0.99};
  double weight_decay = 0;
  double dead_zone = 0;
  std::optional<std::string> name;
};

struct LionState : torch::optim::OptimizerCloneableParamState<LionState>, optim::FieldOwner {
  optim::Fields fields() override { return {{"exp_avg", &exp_avg, optim::Field::Role::moment}}; }

  torch::Tensor exp_avg;
};

class Lion : public optim::FusedOptimizer, public optim::Algorithm, public optim::FieldOwner {
 public:
  explicit Lion(const std::vector<optim::ParamGroup>& groups)
      : FusedOptimizer(std::make_unique<LionOptions>()) {
    for (const optim::ParamGroup& group : groups) optim::add_param_group(*this, group);
  }

  std::string name() const override { return "Lion"; }
  std::unique_ptr<torch::optim::OptimizerParamState> new_state() const override {
    return std::make_unique<LionState>();
  }
  optim::Fields fields() override { return {{"updates", &updates}}; }

  int64_t updates = 0;

 private:
  void update(torch::optim::OptimizerParamGroup& group, const torch::Tensor& found_inf) override {
    const auto& options = static_cast<const LionOptions&>(group.options());
    const auto [first, second] = options.betas;
    const auto assign = [&](const torch::Tensor& target, const torch::Tensor& value) {
      target.copy_(found_inf.defined() ? torch::where(found_inf > 0, target, value) : value);
    };
    for (const torch::Tensor& weight : group.params()) {
      if (!weight.grad().defined()) continue;
      torch::Tensor& mean = optim::state_of<LionState>(*this, weight).exp_avg;
      if (!mean.defined()) mean = torch::zeros_like(weight);
      const torch::Tensor direction =
          torch::hardshrink(weight.grad().lerp(mean, first), options.dead_zone).sign();
      assign(weight, weight - options.lr * (direction + options.weight_decay * weight));
      assign(mean, weight.grad().lerp(mean, second));
    }
    ++updates;
  }
};

torch::Tensor mean_of(Lion& lion, const torch::Tensor& weight) {
  return optim::state_of<LionState>(lion, weight).exp_avg;
}

struct LionNet : levin::Module {
  LionNet() {
    const torch::NoGradGuard no_grad;
    line->weight.copy_(torch::arange(3).cos());
    line->bias.fill_(1);
  }
  torch::Tensor loss(const torch::Tensor& x) { return (line(x).to(torch::kFloat) - 3).square().mean(); }
  torch::Tensor training_step(const levin::Batch& batch, int64_t) override { return loss(batch[0]); }
  levin::Optimizers configure_optimizers() override {
    lion = std::make_shared<Lion>(std::vector<optim::ParamGroup>{
        {.name = "matrix", .params = {line->weight}, .weight_decay = 0.1}, {.params = {line->bias}}});
    schedule = optim::one_cycle_lr(lion, {.max_lrs = {0.05, 0.02}, .total_steps = 12});
    return {{.interval = levin::Interval::step, .optimizer = lion, .scheduler = schedule}};
  }

  torch::nn::Linear line = register_module("line", torch::nn::Linear(3, 1));
  std::shared_ptr<Lion> lion;
  optim::SchedulerPtr schedule;
};

torch::Tensor lion_inputs() { return torch::arange(24.0).sin().view({8, 3}); }
levin::DataLoader lion_data() {
  return levin::DataLoader(levin::TensorDataset({lion_inputs()}), {.batch_size = 2});
}

TEST_CASE("Lion's groups have options of their own, which can be read and set by name") {
  const torch::Tensor a = torch::ones(1, torch::requires_grad());
  const torch::Tensor b = torch::ones(1, torch::requires_grad());
  const torch::Tensor c = torch::ones(1, torch::requires_grad());
  Lion lion({{.params = {a}, .weight_decay = 1},
             {.options = levin::State::dict({{"dead_zone", 9}}), .params = {b}}});
  optim::add_param_group(lion, {.params = {c}});
  optim::set_group_options(lion, 2, levin::State::dict({{"lr", 0.5}}));
  CHECK_THROWS_WITH(optim::set_group_options(lion, 2, levin::State::dict({{"lr", 4}, {"eps", 1}})),
                    Catch::Matchers::ContainsSubstring("Lion has no such option"));
  (a + b + c).sum().backward();
  lion.step();
  CHECK(torch::cat({a, b, c}).equal(torch::tensor({0.75F, 1.0F, 0.5F})));
  CHECK(optim::group_options(lion, 1)["dead_zone"] == 9.0);
}

TEST_CASE("The Trainer schedules, clips and logs Lion as a plain loop would") {
  struct Names : levin::Logger {
    void log_metrics(const levin::Metrics& metrics, int64_t) override {
      if (metrics.contains("lr-Lion/matrix-momentum"))
        momentums.push_back(metrics["lr-Lion/matrix-momentum"]);
    }
    std::vector<double> momentums;
  };
  const TempDir folder;
  const auto names = std::make_shared<Names>();
  LionNet fitted;
  levin::Trainer(quiet({.accelerator = "cpu",
                        .callbacks = {levin::learning_rate_monitor({.log_momentum = true})},
                        .default_root_dir = folder.path(),
                        .gradient_clip_val = 0.5,
                        .log_every_n_steps = 1,
                        .loggers = {names},
                        .max_epochs = 1}))
      .fit(fitted, lion_data());

  LionNet plain;
  plain.configure_optimizers();
  for (const torch::Tensor& x : lion_inputs().split(2)) {
    plain.lion->zero_grad();
    plain.loss(x).backward();
    CHECK(torch::nn::utils::clip_grad_norm_(plain.parameters(), 0.5) > 0.5);
    plain.lion->step();
    plain.schedule->step();
  }
  CHECK(fitted.line->weight.allclose(plain.line->weight));
  CHECK(mean_of(*fitted.lion, fitted.line->bias).allclose(mean_of(*plain.lion, plain.line->bias)));
  REQUIRE(names->momentums.size() == 4);
  CHECK(names->momentums[0] == Catch::Approx(0.95));
  CHECK(names->momentums[3] < 0.86);
}

TEST_CASE("Lion steps on true gradients under a loss scale, and not after an overflow") {
  const torch::Tensor weight = torch::ones(1, torch::requires_grad());
  Lion lion({{.params = {weight}}});
  levin::GradScaler scaler({.init_scale = 1024});
  for (const double slope : {std::numeric_limits<double>::infinity(), 3.0}) {
    scaler.zero_grad(lion);
    scaler.scale(weight.sum() * slope).backward();
    scaler.step(lion);
    scaler.update();
  }
  CHECK(scaler.get_scale() == 512);
  CHECK(weight.item<float>() == 0.875F);
  CHECK(mean_of(lion, weight).item<double>() == Catch::Approx(0.03));
}

TEST_CASE("Lion's state follows its parameter's size and type") {
  const torch::Tensor weight = torch::zeros(3, torch::requires_grad());
  Lion lion({{.betas = std::pair(0.5, 0.5), .params = {weight}}});
  weight.mutable_grad() = torch::tensor({2.0F, 4.0F, 6.0F});
  lion.step();
  optim::prune_parameter(lion, weight, torch::tensor({2, 0}));
  optim::grow_parameter(lion, weight, torch::ones(1));
  CHECK(mean_of(lion, weight).equal(torch::tensor({3.0F, 1.0F, 0.0F})));
  weight.set_data(weight.detach().to(torch::kDouble));
  optim::move_state(lion);
  CHECK(mean_of(lion, weight).scalar_type() == torch::kDouble);
}

TEST_CASE("Lion refuses the state of AdamW, which has all that its own has") {
  const torch::Tensor weight = torch::zeros(3, torch::requires_grad());
  const auto adamw = optim::adamw({weight});
  weight.mutable_grad() = torch::ones(3);
  adamw->step();
  Lion lion({{.params = {weight}}});
  levin::State saved = optim::state_dict(lion);
  saved.set("state", optim::state_dict(*adamw)["state"]);
  CHECK_THROWS_WITH(optim::load_state_dict(lion, saved),
                    Catch::Matchers::ContainsSubstring("which Lion does not keep"));
}

TEST_CASE("A fit with Lion resumes exactly, also with a loss scale and with master weights") {
  const std::string precision = GENERATE("32", "16", "master");
  CAPTURE(precision);
  const TempDir folder;
  const auto fit = [&](LionNet& net, int64_t steps, const std::filesystem::path& from) {
    levin::TrainerOptions options = quiet({.accelerator = "cpu",
                                           .ckpt_path = from,
                                           .default_root_dir = folder.path(),
                                           .gradient_clip_val = 0.5,
                                           .max_steps = steps});
    // The first steps overflow.
    const levin::GradScalerOptions scaler = {.growth_interval = 3, .init_scale = 65536};
    if (precision == "16")
      options.plugins = {std::make_shared<levin::MixedPrecision>(torch::kFloat16, scaler)};
    if (precision == "master") options.plugins = {std::make_shared<levin::MasterWeightsPrecision>(scaler)};
    levin::Trainer trainer(options);
    trainer.fit(net, lion_data());
    trainer.save_checkpoint(net, folder / "lion.ckpt");
  };
  LionNet unbroken;
  LionNet first;
  LionNet resumed;
  fit(unbroken, 11, {});
  fit(first, 6, {});
  fit(resumed, 11, folder / "lion.ckpt");
  CHECK(levin::state_dict(resumed) == levin::state_dict(unbroken));
  CHECK(optim::state_dict(*resumed.lion) == optim::state_dict(*unbroken.lion));
  CHECK(first.lion->updates > 0);
  CHECK(resumed.lion->updates > first.lion->updates);
  CHECK((unbroken.lion->updates == 22) == (precision == "32"));
  CHECK(mean_of(*resumed.lion, resumed.line->weight).scalar_type() == torch::kFloat);
}

}  // namespace
}  // namespace extensions
