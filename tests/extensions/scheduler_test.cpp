#include <levin/core/messages.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/schedule.h>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace extensions {
namespace {

namespace optim = levin::optim;
using Catch::Matchers::ContainsSubstring;

/// The rate is its first one over 1 + `pace` times the step.
class InverseTime : public optim::Schedule {
 public:
  InverseTime(optim::OptimizerPtr optimizer, double pace)
      : Schedule("InverseTime", std::move(optimizer)), pace_(pace) {}

 private:
  optim::Fields own_fields() override { return {{"pace", &pace_}}; }
  void check() const override { require(pace_ >= 0, "pace", pace_, "Give 0 or more."); }
  double rate(size_t group, double /*current*/) override {
    return base_lrs_[group] / (1 + pace_ * static_cast<double>(last_epoch_));
  }

  double pace_;
};

/// Written against core's interface alone.
struct Halving : levin::LRScheduler {
  explicit Halving(optim::OptimizerPtr given) : held(std::move(given)) {}
  void step() override {
    for (auto& group : held->param_groups()) group.options().set_lr(group.options().get_lr() / 2);
  }
  optim::OptimizerPtr optimizer() const override { return held; }
  levin::State state_dict() const override { return {}; }
  void load_state_dict(const levin::State& /*state*/) override {}

  optim::OptimizerPtr held;
};

optim::OptimizerPtr sgd_at_twelve() {
  return optim::sgd({torch::ones(1, torch::requires_grad())}, {.lr = 12});
}

void check_rates(levin::LRScheduler& scheduler, const std::vector<double>& expected) {
  for (size_t step = 0; step < expected.size(); ++step) {
    CAPTURE(step);
    CHECK(optim::group_options(*scheduler.optimizer(), 0)["lr"].as_double() == Catch::Approx(expected[step]));
    scheduler.step();
  }
}

optim::SchedulerPtr nested_sequence() {
  const auto sgd = sgd_at_twelve();
  const auto inner = optim::sequential_lr(sgd, {.milestones = {3},
                                                .schedulers = {optim::make_schedule<InverseTime>(sgd, 1),
                                                               optim::exponential_lr(sgd, {.gamma = 0.5})}});
  return optim::sequential_lr(
      sgd, {.milestones = {2, 7},
            .schedulers = {optim::linear_lr(sgd, {.start_factor = 0.25, .total_iters = 3}), inner,
                           optim::make_schedule<InverseTime>(sgd, 2)}});
}

TEST_CASE("A schedule of one's own takes its turn in sequences, and resumes at every step") {
  const std::vector<double> rates = {3, 6, 12, 6, 4, 12, 6, 12, 4, 2.4};
  for (auto stop = rates.begin(); stop != rates.end(); ++stop) {
    const auto first = nested_sequence();
    check_rates(*first, {rates.begin(), stop});
    const auto resumed = nested_sequence();
    optim::load_state_dict(*resumed->optimizer(), optim::state_dict(*first->optimizer()));
    resumed->load_state_dict(first->state_dict());
    check_rates(*resumed, {stop, rates.end()});
  }
}

TEST_CASE("A schedule of one's own checks its options, and takes on later groups") {
  const auto sgd = sgd_at_twelve();
  CHECK_THROWS_WITH(optim::make_schedule<InverseTime>(sgd, -1), ContainsSubstring("InverseTime: pace=-1"));
  CHECK_THROWS_WITH(InverseTime(sgd, 1).step(), ContainsSubstring("make_schedule"));
  const auto schedule = optim::make_schedule<InverseTime>(sgd, 1);
  schedule->step();
  optim::add_param_group(*sgd, {.lr = 3, .params = {torch::ones(1, torch::requires_grad())}});
  schedule->step();
  CHECK(optim::group_options(*sgd, 1)["lr"] == 2.0);
}

TEST_CASE("A plain LRScheduler begins its turn at the initial rates, and the user is told so") {
  std::string said;
  const levin::MessageRedirect redirect([&](levin::MessageKind, std::string_view text) { said += text; });
  const auto sgd = sgd_at_twelve();
  const auto sequence = optim::sequential_lr(
      sgd, {.milestones = {2},
            .schedulers = {optim::constant_lr(sgd, {.factor = 0.25}), std::make_shared<Halving>(sgd)}});
  check_rates(*sequence, {3, 3, 12, 6, 3});
  CHECK_THAT(said, ContainsSubstring("schedulers[1]") && ContainsSubstring("optim::Schedule"));
}

}  // namespace
}  // namespace extensions
