// The schedulers that work on each group's current rate.
#include <levin/optim/schedule.h>

#include <cmath>
#include <numbers>

namespace levin::optim {
namespace {

class StepLR final : public Schedule {
 public:
  StepLR(const OptimizerPtr& optimizer, StepLROptions options)
      : Schedule("step_lr", optimizer), o_(options) {}

 private:
  Fields own_fields() override { return {{"step_size", &o_.step_size}, {"gamma", &o_.gamma}}; }
  void check() const override {
    require(o_.step_size > 0, "step_size", o_.step_size, "Give 1 or more.");
    require(o_.gamma >= 0, "gamma", o_.gamma, "Give 0 or more.");
  }
  double rate(size_t /*group*/, double current) override {
    return last_epoch_ > 0 && last_epoch_ % o_.step_size == 0 ? current * o_.gamma : current;
  }

  StepLROptions o_;
};

class MultiStepLR final : public Schedule {
 public:
  MultiStepLR(const OptimizerPtr& optimizer, const MultiStepLROptions& options)
      : Schedule("multi_step_lr", optimizer), gamma_(options.gamma) {
    for (const int64_t milestone : options.milestones) counts_.set(milestone, count_at(milestone) + 1);
  }

  // Python needs its own Counter to start this schedule within a sequence, and a saved dict would replace
  // it. So the milestones are left out while the schedule waits for its turn.
  State state_dict() const override {
    State state = Schedule::state_dict();
    if (last_epoch_ < 0) state.erase("milestones");
    return state;
  }
  void load_state_dict(const State& state) override {
    State whole = state;
    if (!state.contains("milestones") && state["last_epoch"].as_int() < 0) whole.set("milestones", counts_);
    Schedule::load_state_dict(whole);
  }

 private:
  int64_t count_at(int64_t epoch) const { return counts_.contains(epoch) ? counts_[epoch].as_int() : 0; }

  Fields own_fields() override { return {{"milestones", &counts_}, {"gamma", &gamma_}}; }
  void check() const override {
    require(gamma_ >= 0, "gamma", gamma_, "Give 0 or more.");
    require(counts_.is_dict(), "milestones", counts_, "Give step counts.");
    for (const State& milestone : counts_.keys()) {
      require(milestone.as_int() >= 0 && count_at(milestone.as_int()) > 0, "milestones",
              State(counts_.keys()), "Each must be 0 or more.");
    }
  }
  double rate(size_t /*group*/, double current) override {
    return current * std::pow(gamma_, static_cast<double>(count_at(last_epoch_)));
  }

  double gamma_;
  /// How many times each milestone was given.
  State counts_ = State::dict();
};

class ExponentialLR final : public Schedule {
 public:
  ExponentialLR(const OptimizerPtr& optimizer, ExponentialLROptions options)
      : Schedule("exponential_lr", optimizer), gamma_(options.gamma) {}

 private:
  Fields own_fields() override { return {{"gamma", &gamma_}}; }
  void check() const override { require(gamma_ > 0, "gamma", gamma_, "Give a factor above 0."); }
  double rate(size_t /*group*/, double current) override {
    return last_epoch_ > 0 ? current * gamma_ : current;
  }

  double gamma_;
};

class LinearLR final : public Schedule {
 public:
  LinearLR(const OptimizerPtr& optimizer, LinearLROptions options)
      : Schedule("linear_lr", optimizer), o_(options) {}

 private:
  Fields own_fields() override {
    return {
        {"start_factor", &o_.start_factor}, {"end_factor", &o_.end_factor}, {"total_iters", &o_.total_iters}};
  }
  void check() const override {
    require(o_.start_factor > 0 && o_.start_factor <= 1, "start_factor", o_.start_factor,
            "Give more than 0, and at most 1.");
    require(o_.end_factor >= 0 && o_.end_factor <= 1, "end_factor", o_.end_factor, "Give 0 to 1.");
    require(o_.total_iters > 0, "total_iters", o_.total_iters, "Give 1 or more.");
  }
  double rate(size_t /*group*/, double current) override {
    if (last_epoch_ == 0) return current * o_.start_factor;
    if (last_epoch_ > o_.total_iters) return current;
    const double rise = o_.end_factor - o_.start_factor;
    const double reached =
        static_cast<double>(o_.total_iters) * o_.start_factor + static_cast<double>(last_epoch_ - 1) * rise;
    return current * (1 + rise / reached);
  }

  LinearLROptions o_;
};

class ConstantLR final : public Schedule {
 public:
  ConstantLR(const OptimizerPtr& optimizer, ConstantLROptions options)
      : Schedule("constant_lr", optimizer), o_(options) {}

 private:
  Fields own_fields() override { return {{"factor", &o_.factor}, {"total_iters", &o_.total_iters}}; }
  void check() const override {
    require(o_.factor >= 0 && o_.factor <= 1, "factor", o_.factor, "Give 0 to 1.");
    require(o_.total_iters > 0, "total_iters", o_.total_iters, "Give 1 or more.");
  }
  double rate(size_t group, double current) override {
    if (last_epoch_ == 0) return current * o_.factor;
    if (last_epoch_ != o_.total_iters) return current;
    return o_.factor > 0 ? current * (1 / o_.factor) : base_lrs_[group];
  }

  ConstantLROptions o_;
};

class PolynomialLR final : public Schedule {
 public:
  PolynomialLR(const OptimizerPtr& optimizer, PolynomialLROptions options)
      : Schedule("polynomial_lr", optimizer), o_(options) {}

 private:
  Fields own_fields() override { return {{"total_iters", &o_.total_iters}, {"power", &o_.power}}; }
  void check() const override {
    require(o_.total_iters > 0, "total_iters", o_.total_iters, "Give 1 or more.");
    require(o_.power >= 0, "power", o_.power, "Give 0 or more.");
  }
  double rate(size_t /*group*/, double current) override {
    if (last_epoch_ == 0 || last_epoch_ > o_.total_iters) return current;
    const auto left = [&](int64_t epoch) {
      return 1 - static_cast<double>(epoch) / static_cast<double>(o_.total_iters);
    };
    return current * std::pow(left(last_epoch_) / left(last_epoch_ - 1), o_.power);
  }

  PolynomialLROptions o_;
};

class CosineAnnealingLR final : public Schedule {
 public:
  CosineAnnealingLR(const OptimizerPtr& optimizer, CosineAnnealingLROptions options)
      : Schedule("cosine_annealing_lr", optimizer), o_(options) {}

 private:
  Fields own_fields() override { return {{"T_max", &o_.T_max}, {"eta_min", &o_.eta_min}}; }
  void check() const override {
    require(o_.T_max > 0, "T_max", o_.T_max, "Give 1 or more.");
    require(o_.eta_min >= 0, "eta_min", o_.eta_min, "Give 0 or more.");
  }
  double rate(size_t group, double current) override {
    if (last_epoch_ == 0) return current;
    const auto cosine = [&](int64_t epoch) {
      return std::cos(std::numbers::pi * static_cast<double>(epoch) / static_cast<double>(o_.T_max));
    };
    // No factor leads up from the bottom of the wave.
    const bool was_at_bottom = (last_epoch_ - 1) % o_.T_max == 0 && (last_epoch_ - 1) / o_.T_max % 2 == 1;
    if (was_at_bottom) return current + (base_lrs_[group] - o_.eta_min) * (1 - cosine(1)) / 2;
    return (1 + cosine(last_epoch_)) / (1 + cosine(last_epoch_ - 1)) * (current - o_.eta_min) + o_.eta_min;
  }

  CosineAnnealingLROptions o_;
};

}  // namespace

SchedulerPtr step_lr(OptimizerPtr optimizer, StepLROptions options) {
  return make_schedule<StepLR>(optimizer, options);
}

SchedulerPtr multi_step_lr(OptimizerPtr optimizer, MultiStepLROptions options) {
  return make_schedule<MultiStepLR>(optimizer, std::move(options));
}

SchedulerPtr exponential_lr(OptimizerPtr optimizer, ExponentialLROptions options) {
  return make_schedule<ExponentialLR>(optimizer, options);
}

SchedulerPtr linear_lr(OptimizerPtr optimizer, LinearLROptions options) {
  return make_schedule<LinearLR>(optimizer, options);
}

SchedulerPtr constant_lr(OptimizerPtr optimizer, ConstantLROptions options) {
  return make_schedule<ConstantLR>(optimizer, options);
}

SchedulerPtr polynomial_lr(OptimizerPtr optimizer, PolynomialLROptions options) {
  return make_schedule<PolynomialLR>(optimizer, options);
}

SchedulerPtr cosine_annealing_lr(OptimizerPtr optimizer, CosineAnnealingLROptions options) {
  return make_schedule<CosineAnnealingLR>(optimizer, options);
}

}  // namespace levin::optim
